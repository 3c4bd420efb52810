//go:build linux

package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"log"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A script sets up the source and, after the line "-- backlog", writes to it.
// Each paragraph is one query, and a number in braces grows with -scale.
//
//go:embed workloads/*.sql
var scripts embed.FS

// A workload is data, a way to time it and the conditions to do that under.
type workload struct {
	group, name string
	script      string
	measure     func(*lab, context.Context) ([]sample, error)

	// shrink divides the script's sizes, if it is not zero.
	shrink         float64
	targetSettings map[string]string
	// roundTrip is added to every link that a contender opens.
	roundTrip time.Duration
	tls       bool
}

func workloads() []workload {
	backlog := func(group, name string) workload {
		return workload{group: group, name: name, script: name, measure: (*lab).drain}
	}
	return []workload{
		backlog("core", "oltp"),
		backlog("core", "inserts"),
		backlog("core", "updates"),
		backlog("core", "bulk"),
		{group: "core", name: "cold", script: "updates", measure: (*lab).drain,
			targetSettings: map[string]string{"debug_io_direct": "data", "shared_buffers": "96MB"}},
		backlog("core", "keyless"),
		backlog("width", "uuid"),
		backlog("width", "text"),
		backlog("width", "jsonb"),
		backlog("width", "indexes"),
		backlog("width", "unique"),
		backlog("width", "queue"),
		backlog("width", "deletes"),
		backlog("width", "toast"),
		backlog("width", "partitions"),
		backlog("width", "tables"),
		backlog("width", "batches"),
		{group: "network", name: "tls", script: "oltp", measure: (*lab).drain, tls: true},
		{group: "network", name: "distant", script: "oltp", measure: (*lab).drain, roundTrip: 50 * time.Millisecond},
		{group: "network", name: "latency", script: "beats", measure: (*lab).latency},
		{group: "copy", name: "copy-mixed", script: "mixed", measure: (*lab).firstCopy},
		{group: "copy", name: "copy-huge", script: "huge", measure: (*lab).firstCopy},
		{group: "copy", name: "copy-medium", script: "medium", measure: (*lab).firstCopy},
		{group: "copy", name: "copy-small", script: "small", measure: (*lab).firstCopy},
		{group: "copy", name: "copy-toast", script: "toasted", measure: (*lab).firstCopy},
		{group: "commands", name: "commands-tiny", script: "mixed", measure: (*lab).commands, shrink: 1000},
		{group: "commands", name: "commands-mixed", script: "mixed", measure: (*lab).commands},
		{group: "commands", name: "commands-small", script: "small", measure: (*lab).commands},
	}
}

// catalogue lists the workloads, a group a line.
func catalogue() string {
	var b strings.Builder
	group := ""
	for _, w := range workloads() {
		if w.group != group {
			group = w.group
			b.WriteString("\n" + group + ":")
		}
		b.WriteString(" " + w.name)
	}
	return b.String()
}

func choose(names []string) ([]workload, error) {
	var chosen []workload
	for _, name := range names {
		matches := slices.DeleteFunc(workloads(), func(w workload) bool { return name != "all" && name != w.group && name != w.name })
		if len(matches) == 0 {
			return nil, fmt.Errorf("no workload %q; there are:%s", name, catalogue())
		}
		chosen = append(chosen, matches...)
	}
	return chosen, nil
}

var scaledNumber = regexp.MustCompile(`\{\d+\}`)

// sql returns the two parts of the workload's script.
func (w workload) sql(scale float64) (setup, backlog string, err error) {
	script, err := scripts.ReadFile("workloads/" + w.script + ".sql")
	scaled := scaledNumber.ReplaceAllStringFunc(string(script), func(number string) string {
		n, _ := strconv.ParseFloat(strings.Trim(number, "{}"), 64) // it is all digits
		return strconv.Itoa(max(1, int(n*scale/max(1, w.shrink))))
	})
	setup, backlog, _ = strings.Cut(scaled, "-- backlog\n")
	return setup, backlog, err
}

func (w workload) runRounds(ctx context.Context, opts options, rounds int) ([]sample, error) {
	var all []sample
	for round := range rounds {
		l := &lab{options: opts, workload: w, round: round}
		var samples []sample
		err := l.open(ctx)
		if err == nil {
			samples, err = w.measure(l, ctx)
		}
		if err := errors.Join(err, l.close()); err != nil {
			return nil, err
		}
		for _, s := range samples {
			log.Printf("%s, round %d: %s %s", w.name, round+1, s.contender, formatTime(s.elapsed))
		}
		all = append(all, samples...)
	}
	return all, nil
}
