//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest/compare"
	"github.com/pgratchet/pgratchet/internal/pgtest/proxy"
)

// A database is a name on one of the lab's servers.
type database struct {
	server *server
	name   string
}

// A server is a cluster and the link that contenders reach it by.
type server struct {
	*cluster.Cluster
	link *proxy.Proxy // nil for a direct one
	tls  bool
}

// A lab is the servers of one round. The source has one database, and the target one for each contender.
type lab struct {
	options
	workload
	round int

	source  database
	target  *server
	backlog string // the SQL that writes it
	dumps   string // a scratch directory
	undo    []func() error
}

func (l *lab) open(ctx context.Context) error {
	setup, backlog, err := l.sql(l.scale)
	if err != nil {
		return err
	}
	l.backlog = backlog
	if l.dumps, err = os.MkdirTemp("", "pgratchet-bench-"); err != nil {
		return err
	}
	l.undo = append(l.undo, func() error { return os.RemoveAll(l.dumps) })
	if l.target, err = l.launch(ctx, l.targetSettings); err != nil {
		return err
	}
	if err := l.target.age(ctx); err != nil {
		return err
	}
	source, err := l.launch(ctx, nil)
	if err != nil {
		return err
	}
	if l.source, err = source.create(ctx, "source"); err != nil {
		return err
	}
	return l.write(ctx, "CREATE TABLE marks(id int PRIMARY KEY)\n\n"+setup+"\n\nVACUUM ANALYZE")
}

func (l *lab) launch(ctx context.Context, settings map[string]string) (*server, error) {
	c, err := cluster.Launch(ctx, l.install, settings)
	if err != nil {
		return nil, err
	}
	l.undo = append(l.undo, c.Remove)
	s := &server{Cluster: c, tls: l.tls}
	if l.roundTrip > 0 {
		if s.link, err = proxy.Listen(c.Addr(), l.roundTrip); err != nil {
			return nil, err
		}
		l.undo = append(l.undo, func() error { s.link.Close(); return nil })
	}
	if l.tls {
		err = errors.Join(
			c.Run(ctx, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost",
				"-keyout", c.DataDir()+"/server.key", "-out", c.DataDir()+"/server.crt"),
			c.Append(ctx, "postgresql.conf", "ssl = on\n"),
			s.restart(ctx))
	}
	return s, err
}

func (l *lab) close() error {
	var err error
	for _, undo := range l.undo {
		err = errors.Join(err, undo())
	}
	return err
}

// write runs a script on the source, repeatably and without waiting for the disk at each commit.
func (l *lab) write(ctx context.Context, script string) error {
	return l.source.exec(ctx, append([]string{"SET enable_seqscan = off; SET synchronous_commit = off; SELECT setseed(0)"}, strings.Split(script, "\n\n")...)...)
}

// mark commits a row after all that was written so far. A contender that shows it has caught up.
func (l *lab) mark(ctx context.Context, id int) error {
	return l.source.exec(ctx, fmt.Sprintf("INSERT INTO marks VALUES (%d)", id))
}

// level leaves neither server with another contender's work to finish or its pages in shared buffers.
func (l *lab) level(ctx context.Context) error {
	return errors.Join(l.source.exec(ctx, "CHECKPOINT"), l.target.restart(ctx))
}

// inTurn times each contender, and checks its result. Each round a different one goes first.
func inTurn[C contender](ctx context.Context, l *lab, contenders []C, measure func(C) (sample, error)) ([]sample, error) {
	samples := make([]sample, len(contenders))
	for turn := range contenders {
		i := (turn + l.round) % len(contenders)
		c := contenders[i]
		err := l.level(ctx)
		if err == nil {
			samples[i], err = measure(c)
		}
		if err == nil {
			err = compare.Rows(ctx, l.source.url(), c.target().url())
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name(), err)
		}
		samples[i].contender = c.name()
	}
	return samples, nil
}

func (s *server) restart(ctx context.Context) error {
	if err := s.Stop(ctx); err != nil {
		return err
	}
	return s.Start(ctx)
}

func (s *server) create(ctx context.Context, name string) (database, error) {
	return database{s, name}, database{s, "postgres"}.exec(ctx, "CREATE DATABASE "+pg.Ident(name))
}

// url is the benchmark's own way in, which is always direct.
func (d database) url() string { return d.server.URL(d.name) }

// linkURL is a contender's way in.
func (d database) linkURL() *url.URL {
	u, _ := url.Parse(d.url()) // net/url wrote it
	if d.server.link != nil {
		u.Host = d.server.link.Addr()
	}
	if d.server.tls {
		u.RawQuery = "sslmode=require"
	}
	return u
}

func (d database) with(ctx context.Context, fn func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(ctx, d.url())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return fn(conn)
}

func (d database) exec(ctx context.Context, queries ...string) error {
	return d.with(ctx, func(conn *pgx.Conn) error {
		for _, query := range queries {
			if err := pg.Exec(ctx, conn, query); err != nil {
				return err
			}
		}
		return nil
	})
}

// await polls until a query returns true. Each poll is its own transaction,
// because an open snapshot would stop the target from pruning.
func (d database) await(ctx context.Context, query string, args ...any) error {
	began := time.Now()
	return d.with(ctx, func(conn *pgx.Conn) error {
		for {
			if ok, err := pg.Value[bool](ctx, conn, query, args...); ok || err != nil {
				return err
			}
			// The error stays near 1%, and so does the cost of polling.
			if err := pg.Sleep(ctx, max(2*time.Millisecond, time.Since(began)/100)); err != nil {
				return err
			}
		}
	})
}

func (d database) awaitMark(ctx context.Context, id int) error {
	return d.await(ctx, "SELECT EXISTS (SELECT FROM marks WHERE id = $1)", id)
}

// age gives a new server the spare WAL segments of one that has been running.
// Otherwise the first contender would create them, and the second reuse them.
func (s *server) age(ctx context.Context) error {
	return database{s, "postgres"}.exec(ctx,
		"SELECT pg_logical_emit_message(false, 'bench', ''), pg_switch_wal() FROM generate_series(1, 32)", "CHECKPOINT")
}
