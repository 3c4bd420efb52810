// Package demo runs a whole migration on two throwaway clusters.
//
// It drives the real program, as child processes, and shows what they print.
// Each claim that it makes is checked, so it fails if pgratchet does.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/pgratchet/pgratchet/internal/cluster"
)

const (
	database     = "postgres"
	pollInterval = 20 * time.Millisecond
	// patience turns a hang into an error.
	patience = 5 * time.Minute
)

type demo struct {
	program string
	out     io.Writer

	source, target         *cluster.Cluster
	sourceConn, targetConn *pgx.Conn
	shop                   *shop
	sync                   *child
	children               sync.WaitGroup
}

// Run tells the story on out, running program as pgratchet. However it ends,
// it leaves no process and no file behind.
func Run(ctx context.Context, program string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errors.New("the demo took too long"))
	d, began := &demo{program: program, out: out}, time.Now()
	defer func() {
		cancel()
		if err = errors.Join(err, d.cleanUp(ctx)); err == nil {
			fmt.Fprintf(out, "\nDone in %.0f s. Both clusters are gone. To try your own: pgratchet check --source URL --target URL\n", time.Since(began).Seconds())
		}
	}()

	for i, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"Start two clusters, and a shop that never stops writing", d.setUp},
		{"Copy, then stream", d.copy},
		{"Kill it, and run it again", d.killAndResume},
		{"Change the schema", d.changeSchema},
		{"Prove the copy, while the shop writes", d.verify},
		{"Cut over", d.cutOver},
		{"Compare both sides, in plain SQL", d.compare},
		{"Move the shop, and clean up", d.finish},
	} {
		fmt.Fprintf(out, "\n%d. %s\n", i+1, step.title)
		if err := step.run(ctx); ctx.Err() != nil {
			return context.Cause(ctx) // whatever else failed, it was for this
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) say(format string, args ...any) { fmt.Fprintf(d.out, "   "+format+"\n", args...) }

// cleanUp needs ctx to have ended, which is what stops the shop and the children.
func (d *demo) cleanUp(ctx context.Context) (err error) {
	d.children.Wait()
	if d.shop != nil {
		<-d.shop.stopped
	}
	for _, conn := range []*pgx.Conn{d.sourceConn, d.targetConn} {
		if conn != nil {
			conn.Close(ctx)
		}
	}
	for _, c := range []*cluster.Cluster{d.source, d.target} {
		if c != nil {
			err = errors.Join(err, c.Remove())
		}
	}
	return err
}

func (d *demo) setUp(ctx context.Context) error {
	install, err := cluster.Find(ctx, 0)
	if err != nil {
		return err
	}
	launch := func(c **cluster.Cluster, conn **pgx.Conn) (err error) {
		if *c, err = cluster.Launch(ctx, install, map[string]string{"fsync": "off", "max_slot_wal_keep_size": "2GB"}); err == nil {
			*conn, err = pgx.Connect(ctx, (*c).URL(database))
		}
		return err
	}
	var both errgroup.Group
	both.Go(func() error { return launch(&d.source, &d.sourceConn) })
	both.Go(func() error { return launch(&d.target, &d.targetConn) })
	if err := both.Wait(); err != nil {
		return err
	}
	d.say("PostgreSQL %d: the source is at %s, and the empty target at %s.", install.Major, d.source.Addr(), d.target.Addr())

	if _, err := d.sourceConn.Exec(ctx, schemaSQL); err != nil {
		return err
	}
	conn, err := pgx.Connect(ctx, d.source.URL(database))
	if err != nil {
		return err
	}
	d.shop = openShop(ctx, conn)
	if err := d.shop.awaitOrders(ctx, 1); err != nil {
		return err
	}
	d.say("The shop has %s orders, and places more as we go.", humanize.Comma(d.shop.lastID.Load()))
	return nil
}

func (d *demo) copy(ctx context.Context) error {
	took, err := d.startSync(ctx)
	if err != nil {
		return err
	}
	d.say("The target has the schema and the rows after %.1f s, and follows the shop.", took.Seconds())
	return d.pgratchet(ctx, "status")
}

func (d *demo) killAndResume(ctx context.Context) error {
	d.say("$ kill -9 %d", d.sync.cmd.Process.Pid)
	if err := d.sync.cmd.Process.Kill(); err != nil {
		return err
	}
	<-d.sync.exited
	const missed = 1000
	if err := d.shop.awaitOrders(ctx, missed); err != nil {
		return err
	}
	d.say("The shop has placed %s more orders meanwhile.", humanize.Comma(missed))
	took, err := d.startSync(ctx)
	if err != nil {
		return err
	}
	d.say("It goes on from the position stored on the target, and has caught up after %.1f s.", took.Seconds())
	return nil
}

// startSync returns how long the target took to get all that the shop had placed.
func (d *demo) startSync(ctx context.Context) (took time.Duration, err error) {
	began := time.Now()
	if d.sync, err = d.start(ctx, " &", "sync"); err != nil {
		return 0, err
	}
	// The second order is placed after the copy's snapshot, so only the stream can bring it.
	for range 2 {
		if err := d.shop.awaitOrders(ctx, 1); err != nil {
			return 0, err
		}
		if err := d.awaitTarget(ctx, `SELECT EXISTS (SELECT FROM orders WHERE id = $1)`, d.shop.lastID.Load()); err != nil {
			return 0, err
		}
	}
	return time.Since(began), nil
}

// awaitTarget waits until a query is true on the target, whose tables may not be there yet.
func (d *demo) awaitTarget(ctx context.Context, query string, args ...any) error {
	for {
		var done bool
		err := d.targetConn.QueryRow(ctx, query, args...).Scan(&done)
		if e, ok := errors.AsType[*pgconn.PgError](err); ok && (e.Code == pgerrcode.UndefinedTable || e.Code == pgerrcode.UndefinedColumn) {
			err = nil
		}
		if done || err != nil {
			return err
		}
		select {
		case <-d.sync.exited:
			return errors.Join(errors.New("sync ended early"), d.sync.wait())
		case <-time.After(pollInterval):
		}
	}
}

func (d *demo) changeSchema(ctx context.Context) error {
	const alter = `ALTER TABLE orders ADD COLUMN currency text NOT NULL DEFAULT 'EUR'`
	d.say("source=# %s;", alter)
	if _, err := d.sourceConn.Exec(ctx, alter); err != nil {
		return err
	}
	if err := d.awaitTarget(ctx, `SELECT currency = 'EUR' FROM orders LIMIT 1`); err != nil {
		return err
	}
	d.say("The target has the new column too.")
	return nil
}

func (d *demo) verify(ctx context.Context) error { return d.pgratchet(ctx, "verify") }

func (d *demo) cutOver(ctx context.Context) error {
	if err := d.shop.awaitOrders(ctx, 1); err != nil { // nothing so far has made a write fail
		return err
	}
	if err := d.pgratchet(ctx, "cutover", "--yes"); err != nil {
		return err
	}
	<-d.shop.stopped
	refusal, ok := errors.AsType[*pgconn.PgError](d.shop.refusal)
	if !ok {
		return fmt.Errorf("the shop stopped: %w", d.shop.refusal)
	}
	d.say("The shop placed %s orders, until the source said: %s", humanize.Comma(d.shop.placed.Load()), refusal.Message)
	return d.sync.wait()
}

func (d *demo) compare(ctx context.Context) error {
	const row = "%-10s %8s %-10s %8s %s"
	d.say(row, "", "source", "md5", "target", "md5")
	for _, table := range []string{"customers", "orders", "events"} {
		source, sourceErr := digestTable(ctx, d.sourceConn, table)
		target, targetErr := digestTable(ctx, d.targetConn, table)
		if err := errors.Join(sourceErr, targetErr); err != nil {
			return err
		}
		d.say(row, table, humanize.Comma(source.rows), source.md5[:8], humanize.Comma(target.rows), target.md5[:8])
		if source != target {
			return fmt.Errorf("table %s differs", table)
		}
	}
	d.say("Both sides are identical: no write was lost, and none was applied twice.")
	return nil
}

func (d *demo) finish(ctx context.Context) error {
	id, err := placeOrder(ctx, d.targetConn)
	if err != nil {
		return fmt.Errorf("place an order on the target: %w", err)
	}
	d.say("The last order on the source was number %s. The first on the target is number %s.", humanize.Comma(d.shop.lastID.Load()), humanize.Comma(id))
	return d.pgratchet(ctx, "drop", "--yes")
}
