//go:build linux

// Bench times pgratchet beside PostgreSQL 18's own tools, and prints a Markdown table.
//
// Each round of a workload starts two new clusters with default settings. The
// contenders take turns on the same data, in an order that rotates, and a result
// counts only if its rows equal the source's. CPU time comes from /proc.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/pgratchet/pgratchet/internal/cluster"
)

// options are what every round shares.
type options struct {
	binary  string
	scale   float64
	install cluster.Install
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	cluster.ForgetUserSettings()
	var opts options
	flag.StringVar(&opts.binary, "binary", "bin/pgratchet", "the program to time")
	flag.Float64Var(&opts.scale, "scale", 1, "a factor on the size of every table and backlog")
	rounds := flag.Int("rounds", 3, "how many runs each median is taken from")
	names := flag.String("workloads", "core", "groups or workloads, with commas between them, or all:"+catalogue())
	flag.Parse()
	if *rounds < 1 || opts.scale <= 0 {
		return errors.New("-rounds and -scale must be positive")
	}
	chosen, err := choose(strings.Split(*names, ","))
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if opts.install, err = cluster.Find(ctx, 18); err != nil {
		return err
	}

	fmt.Print(tableHeader)
	var failures error
	for _, w := range chosen {
		samples, err := w.runRounds(ctx, opts, *rounds)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", w.name, err))
			continue
		}
		fmt.Print(tableRows(w.name, samples))
	}
	return failures
}
