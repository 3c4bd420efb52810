//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// A contender fills a database of its own on the target.
type contender interface {
	name() string
	target() database
	// firstCopy fills the empty database, and leaves nothing behind on the source.
	firstCopy(ctx context.Context) (sample, error)
}

// A replicator is a contender that also follows changes.
type replicator interface {
	contender
	// join fills the database and sets up a stream, which it leaves stopped.
	join(ctx context.Context) error
	// stream replicates while work runs. The time is from its start to the end of work.
	stream(ctx context.Context, work func(context.Context) error) (sample, error)
}

// An entry is what all contenders have.
type entry struct {
	*lab
	db database
}

func (e entry) target() database { return e.db }

func (l *lab) enter(ctx context.Context) (ratchet, subscription, dumpRestore, error) {
	ours, err1 := l.target.create(ctx, "ratchet")
	builtin, err2 := l.target.create(ctx, "subscription")
	restored, err3 := l.target.create(ctx, "restored")
	return ratchet{entry{l, ours}}, subscription{entry{l, builtin}}, dumpRestore{entry{l, restored}}, errors.Join(err1, err2, err3)
}

// A ratchet is the binary under test, with its default settings.
type ratchet struct{ entry }

func (ratchet) name() string { return "pgratchet" }

func (r ratchet) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, r.binary, args...)
	cmd.Env = append(os.Environ(), "PGRATCHET_SOURCE="+r.source.linkURL().String(), "PGRATCHET_TARGET="+r.db.linkURL().String())
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

// run times a command from its start to its exit, and returns what it printed.
func (r ratchet) run(ctx context.Context, args ...string) (s sample, stdout []byte, err error) {
	s, err = r.clock(func() (*os.ProcessState, error) {
		cmd := r.command(ctx, args...)
		stdout, err = output(cmd)
		return cmd.ProcessState, err
	})
	return s, stdout, err
}

func (r ratchet) join(ctx context.Context) error {
	_, _, err := r.run(ctx, "sync", "--until-caught-up")
	return err
}

func (r ratchet) firstCopy(ctx context.Context) (sample, error) {
	s, _, err := r.run(ctx, "sync", "--until-caught-up")
	if err == nil {
		_, _, err = r.run(ctx, "drop", "--yes")
	}
	return s, err
}

func (r ratchet) stream(ctx context.Context, work func(context.Context) error) (sample, error) {
	var elapsed time.Duration
	s, err := r.clock(func() (*os.ProcessState, error) {
		running, stop := context.WithCancel(ctx)
		defer stop()
		began, cmd := time.Now(), r.command(running, "sync")
		exited := make(chan error, 1)
		working, abandon := context.WithCancel(ctx)
		defer abandon()
		go func() {
			_, err := output(cmd)
			if errors.Is(err, context.Canceled) { // it exited 0 when told to
				err = nil
			}
			if err != nil {
				abandon()
			}
			exited <- err
		}()
		err := work(working)
		elapsed = time.Since(began)
		stop()
		err = errors.Join(<-exited, err)
		return cmd.ProcessState, err
	})
	s.elapsed = elapsed
	return s, err
}

// A subscription is built-in logical replication, with binary = true.
type subscription struct{ entry }

func (subscription) name() string { return "subscription" }

// create restores a dump, which a subscription needs for its schema, and subscribes.
func (s subscription) create(ctx context.Context, copyData bool) error {
	var dumpFlags []string
	if copyData {
		dumpFlags = []string{"--schema-only"}
	}
	if err := s.restore(ctx, dumpFlags...); err != nil {
		return err
	}
	if err := s.source.exec(ctx, "CREATE PUBLICATION bench FOR TABLES IN SCHEMA public"); err != nil {
		return err
	}
	return s.db.exec(ctx, fmt.Sprintf(
		"CREATE SUBSCRIPTION bench CONNECTION %s PUBLICATION bench WITH (binary, enabled = false, copy_data = %t)",
		pg.Literal(s.source.linkURL().String()), copyData))
}

func (s subscription) join(ctx context.Context) error { return s.create(ctx, false) }

// firstCopy leaves the schema out of the time, which favours the subscription.
func (s subscription) firstCopy(ctx context.Context) (sample, error) {
	if err := s.create(ctx, true); err != nil {
		return sample{}, err
	}
	result, err := s.stream(ctx, func(ctx context.Context) error {
		// A table that is synchronized ("s") has all its rows, though it is not yet "ready".
		return s.db.await(ctx, "SELECT NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r'))")
	})
	return result, errors.Join(err, s.db.exec(ctx, "DROP SUBSCRIPTION bench"), s.source.exec(ctx, "DROP PUBLICATION bench"))
}

// stream counts from the start of the worker, so the launcher's wait is not held against it.
func (s subscription) stream(ctx context.Context, work func(context.Context) error) (sample, error) {
	const workers = "FROM pg_stat_subscription JOIN pg_stat_activity USING (pid) WHERE worker_type = 'apply'"
	var elapsed time.Duration
	result, err := s.clock(func() (*os.ProcessState, error) {
		return nil, s.db.with(ctx, func(conn *pgx.Conn) error {
			if err := pg.Exec(ctx, conn, "ALTER SUBSCRIPTION bench ENABLE"); err != nil {
				return err
			}
			if err := s.db.await(ctx, "SELECT EXISTS (SELECT "+workers+")"); err != nil {
				return err
			}
			began, err := pg.Value[time.Time](ctx, conn, "SELECT backend_start "+workers)
			if err != nil {
				return err
			}
			err = work(ctx)
			elapsed = time.Since(began)
			return errors.Join(err, pg.Exec(ctx, conn, "ALTER SUBSCRIPTION bench DISABLE"),
				s.db.await(ctx, "SELECT NOT EXISTS (SELECT "+workers+")"))
		})
	})
	result.elapsed = elapsed
	return result, err
}

// A dumpRestore is pg_dump and then pg_restore, each with two jobs.
type dumpRestore struct{ entry }

func (dumpRestore) name() string { return "dump and restore" }

func (d dumpRestore) firstCopy(ctx context.Context) (sample, error) {
	return d.clock(func() (*os.ProcessState, error) { return nil, d.restore(ctx) })
}

// restore copies the source through a directory. Compression would only slow it down.
func (e entry) restore(ctx context.Context, dumpFlags ...string) error {
	dir := filepath.Join(e.dumps, e.db.name)
	if err := e.tool(ctx, "pg_dump", e.source, append(dumpFlags, "--jobs=2", "--format=directory", "--compress=none", "--file", dir)...); err != nil {
		return err
	}
	return e.tool(ctx, "pg_restore", e.db, "--jobs=2", dir)
}

func (l *lab) tool(ctx context.Context, program string, db database, args ...string) error {
	u := db.linkURL()
	password, _ := u.User.Password()
	u.User = url.User(u.User.Username())
	cmd := exec.CommandContext(ctx, l.install.Path(program), append([]string{"--dbname", u.String()}, args...)...)
	cmd.Env = append(os.Environ(), "PGPASSWORD="+password)
	_, err := output(cmd)
	return err
}

// output runs a command, and puts the end of its log into any error.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s%s", strings.Join(cmd.Args, " "), err, stdout, stderr.Bytes()[max(0, stderr.Len()-2000):])
	}
	return stdout, nil
}
