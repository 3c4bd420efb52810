//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/pgratchet/pgratchet/internal/pgtest/compare"
)

// joinAll returns the replicators, stopped at one point of the source's history.
func (l *lab) joinAll(ctx context.Context) ([]replicator, error) {
	ours, builtin, _, err := l.enter(ctx)
	if err != nil {
		return nil, err
	}
	// The subscription dumps the source before pgratchet adds its objects to it.
	for _, r := range []replicator{builtin, ours} {
		if err := r.join(ctx); err != nil {
			return nil, err
		}
		if err := r.target().exec(ctx, "VACUUM ANALYZE"); err != nil {
			return nil, err
		}
	}
	return []replicator{ours, builtin}, nil
}

// drain times each replicator from its start until the end of one backlog is visible on the target.
func (l *lab) drain(ctx context.Context) ([]sample, error) {
	replicators, err := l.joinAll(ctx)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(l.write(ctx, l.backlog), l.mark(ctx, 1)); err != nil {
		return nil, err
	}
	// Otherwise autovacuum would do this during the first contender's turn.
	if err := l.source.exec(ctx, "VACUUM ANALYZE"); err != nil {
		return nil, err
	}
	return inTurn(ctx, l, replicators, func(r replicator) (sample, error) {
		return r.stream(ctx, func(ctx context.Context) error { return r.target().awaitMark(ctx, 1) })
	})
}

// firstCopy times each contender from an empty database to a full one with its indexes.
func (l *lab) firstCopy(ctx context.Context) ([]sample, error) {
	ours, builtin, dump, err := l.enter(ctx)
	if err != nil {
		return nil, err
	}
	return inTurn(ctx, l, []contender{ours, builtin, dump}, func(c contender) (sample, error) {
		s, err := c.firstCopy(ctx)
		if err != nil {
			return s, err
		}
		// Otherwise autovacuum would do this during the next contender's turn.
		return s, c.target().exec(ctx, "VACUUM ANALYZE")
	})
}

// commands times what has no built-in peer.
func (l *lab) commands(ctx context.Context) ([]sample, error) {
	ours, _, copied, err := l.enter(ctx)
	if err != nil {
		return nil, err
	}
	var samples []sample
	for _, step := range []struct {
		name string
		on   ratchet
		args []string
	}{
		{"check", ours, []string{"check"}},
		{"copy", ratchet(copied), []string{"copy"}},
		{"first sync", ours, []string{"sync", "--until-caught-up"}},
		{"idle sync", ours, []string{"sync", "--until-caught-up"}},
		{"status", ours, []string{"status"}},
		{"verify", ours, []string{"verify"}},
	} {
		if err := l.level(ctx); err != nil {
			return nil, err
		}
		s, _, err := step.on.run(ctx, step.args...)
		if err != nil {
			return nil, err
		}
		s.contender = step.name
		samples = append(samples, s)
	}
	if err := compare.Rows(ctx, l.source.url(), copied.db.url()); err != nil {
		return nil, err
	}
	pause, err := l.cutover(ctx, ours)
	if err != nil {
		return nil, err
	}
	return append(samples, pause), compare.Rows(ctx, l.source.url(), ours.db.url())
}

// cutover returns the pause that cutover reports, with sync running and pgbench
// writing 2,000 transactions a second until it is fenced out.
func (l *lab) cutover(ctx context.Context, ours ratchet) (sample, error) {
	var pause sample
	if err := l.tool(ctx, "pgbench", l.source, "--initialize", "--scale=10"); err != nil {
		return pause, err
	}
	if err := ours.join(ctx); err != nil {
		return pause, err
	}
	_, err := ours.stream(ctx, func(ctx context.Context) error {
		writing, stop := context.WithCancel(ctx)
		fenced := make(chan error)
		go func() {
			fenced <- l.tool(writing, "pgbench", l.source, "--no-vacuum", "--protocol=prepared", "--time=600",
				fmt.Sprint("--rate=", commitsPerSecond), fmt.Sprint("--client=", writers))
		}()
		defer func() { stop(); <-fenced }()
		if err := ours.db.await(ctx, "SELECT count(*) > $1 FROM pgbench_history", 3*commitsPerSecond); err != nil {
			return err
		}
		s, stdout, err := ours.run(ctx, "cutover", "--yes", "--json")
		if err != nil {
			return err
		}
		var report struct {
			PauseSeconds float64 `json:"pause_seconds"`
		}
		err = json.Unmarshal(stdout, &report)
		pause, pause.contender, pause.elapsed = s, "cutover pause", time.Duration(report.PauseSeconds*float64(time.Second))
		return err
	})
	return pause, err
}
