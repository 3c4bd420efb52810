package demo

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// A child is one run of pgratchet.
type child struct {
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer // to be read only once exited is closed
	exited         chan struct{}
	err            error
}

// start runs pgratchet on the two clusters, and shows the command line.
func (d *demo) start(ctx context.Context, suffix string, args ...string) (*child, error) {
	d.say("$ pgratchet %s%s", strings.Join(args, " "), suffix)
	c := &child{cmd: exec.CommandContext(ctx, d.program, args...), exited: make(chan struct{})}
	c.cmd.Stdout, c.cmd.Stderr = &c.stdout, &c.stderr
	// PG* and PGRATCHET_* variables are meant for the user's real servers.
	c.cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") }),
		"PGRATCHET_SOURCE="+d.source.URL(database), "PGRATCHET_TARGET="+d.target.URL(database),
		"PATH="+d.source.Install.Dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	d.children.Go(func() {
		c.err = c.cmd.Wait()
		close(c.exited)
	})
	return c, nil
}

// wait returns an error, with the child's log, unless it exits with status 0.
func (c *child) wait() error {
	if <-c.exited; c.err != nil {
		return fmt.Errorf("pgratchet %s: %w\n%s%s", c.cmd.Args[1], c.err, &c.stdout, &c.stderr)
	}
	return nil
}

// pgratchet runs a command to its end, and shows what it printed.
func (d *demo) pgratchet(ctx context.Context, args ...string) error {
	c, err := d.start(ctx, "", args...)
	if err != nil {
		return err
	}
	if err := c.wait(); err != nil {
		return err
	}
	for line := range strings.Lines(c.stdout.String()) {
		d.say("│ %s", strings.TrimRight(line, "\n"))
	}
	return nil
}
