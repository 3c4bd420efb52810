package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/pgratchet/pgratchet/report"
)

// A console is stderr. On a terminal it shows a readable log above a progress
// bar; elsewhere it carries one JSON object a line, and nothing else.
type console struct {
	out      io.Writer
	terminal bool

	mu   sync.Mutex
	area *mpb.Progress // owns the cursor while there is a bar, and is nil otherwise
	bar  *mpb.Bar
	task report.Task
}

func newConsole(out io.Writer) *console { return &console{out: out, terminal: isTerminal(out)} }

func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.area != nil {
		return c.area.Write(p)
	}
	return c.out.Write(p)
}

func (c *console) logger() zerolog.Logger {
	var out io.Writer = c
	if c.terminal {
		// By itself, zerolog escapes neither the message nor all of a list.
		plain := func(value any) string { return escape(fmt.Sprintf("%s", value)) }
		out = zerolog.ConsoleWriter{Out: c, TimeFormat: time.TimeOnly, FormatMessage: plain, FormatFieldValue: plain}
	}
	return zerolog.New(out).With().Timestamp().Logger()
}

func (c *console) observe(event report.Event) {
	if !c.terminal {
		return
	}
	switch e := event.(type) {
	case report.Progress:
		c.show(e)
	case report.Retrying: // the next attempt measures its work afresh
		c.endBar()
	}
}

func (c *console) show(p report.Progress) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.task != p.Task {
		c.removeBar()
	}
	if c.bar == nil {
		if p.Finished {
			return
		}
		c.area, c.task = mpb.New(mpb.WithOutput(c.out), mpb.WithWidth(30)), p.Task
		c.bar = c.area.AddBar(0,
			mpb.PrependDecorators(decor.Name(string(p.Task)), decor.Percentage(decor.WC{W: 6})),
			mpb.AppendDecorators(decor.Any(pace(p.Done))))
	}
	if p.Finished {
		c.bar.SetCurrent(p.Done)
		c.bar.SetTotal(max(p.Done, 1), true)
		c.removeBar()
		return
	}
	c.bar.SetTotal(max(p.Total, p.Done+1), false) // the total is an estimate
	c.bar.SetCurrent(p.Done)
}

// pace describes a task that stood at first when its bar appeared: work done by an earlier run is no part of the rate.
func pace(first int64) decor.DecorFunc {
	start := time.Now()
	return func(s decor.Statistics) string {
		amount := byteCount(s.Current) + " of " + byteCount(s.Total)
		elapsed := time.Since(start)
		perSecond := float64(s.Current-first) / elapsed.Seconds()
		if s.Completed || elapsed < time.Second || perSecond < 1 {
			return amount
		}
		left := time.Duration(float64(s.Total-s.Current)/perSecond) * time.Second
		return fmt.Sprintf("%s, %s/s, %s left", amount, byteCount(int64(perSecond)), left)
	}
}

// endBar gives the cursor back, as must be done before anything is printed on stdout.
func (c *console) endBar() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removeBar()
}

// removeBar erases a bar that is unfinished, and leaves a finished one on the screen.
func (c *console) removeBar() {
	if c.bar != nil {
		c.bar.Abort(true)
		c.area.Wait()
		c.area, c.bar = nil, nil
	}
}
