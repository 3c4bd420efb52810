package pgratchet_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/report"
)

// A whole migration: check, copy, prove the copy, and cut over.
func Example() {
	ctx := context.Background()
	source, target, remove := throwawayDatabases()
	defer remove()
	cfg := pgratchet.Config{Source: source, Target: target}

	check, err := pgratchet.Check(ctx, cfg, pgratchet.SyncOptions{})
	must(err)
	fmt.Println("ready:", check.OK)

	sync, err := pgratchet.Sync(ctx, cfg, pgratchet.SyncOptions{UntilCaughtUp: true})
	must(err)
	fmt.Println("rows copied:", sync.RowsCopied)

	verify, err := pgratchet.Verify(ctx, cfg, pgratchet.VerifyOptions{})
	must(err)
	fmt.Println("equal:", verify.Equal)

	cutover, err := pgratchet.Cutover(ctx, cfg, pgratchet.CutoverOptions{})
	must(err)
	fmt.Println("cutover:", cutover.Outcome)

	// Output:
	// ready: true
	// rows copied: 100
	// equal: true
	// cutover: finished
}

// A replica that runs until the program is interrupted, with the caller's own log and events.
func ExampleSync() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	_, err := pgratchet.Sync(ctx, pgratchet.Config{
		Source: os.Getenv("SOURCE_URL"),
		Target: os.Getenv("TARGET_URL"),
		Logger: zerolog.New(os.Stderr),
		OnEvent: func(event report.Event) {
			if warning, ok := event.(report.BudgetWarning); ok {
				fmt.Println("the slot is at risk:", warning.Message)
			}
		},
	}, pgratchet.SyncOptions{Listen: "127.0.0.1:9187"})
	must(err)
}

// One consistent copy of some of the rows.
func ExampleCopy() {
	source, target, remove := throwawayDatabases()
	defer remove()

	result, err := pgratchet.Copy(context.Background(), pgratchet.Config{Source: source, Target: target},
		pgratchet.CopyOptions{Filters: []string{"orders: region = 'eu' AND id <= 50"}})
	must(err)
	fmt.Println("rows copied:", result.RowsCopied)
	// Output: rows copied: 25
}

// A refusal needs an operator, so it must not be retried as other errors may be.
func ExampleRefusal() {
	source, target, remove := throwawayDatabases()
	defer remove()

	_, err := pgratchet.Cutover(context.Background(), pgratchet.Config{Source: source, Target: target}, pgratchet.CutoverOptions{})
	if refusal, ok := errors.AsType[*pgratchet.Refusal](err); ok {
		fmt.Println(refusal.Code) // Cause and Fix are for a person to read
	}
	// Output: stream_missing
}

func ExampleConfig_Validate() {
	err := pgratchet.Config{Source: "host=old dbname=shop", Target: "host=new dbname=shop", MaxConnections: 2}.Validate()
	if usage, ok := errors.AsType[*pgratchet.UsageError](err); ok {
		fmt.Println(usage.Field)
	}
	// Output: --max-connections
}

// throwawayDatabases starts two clusters. The source has 100 orders, and the target nothing.
func throwawayDatabases() (source, target string, remove func()) {
	ctx := context.Background()
	install, err := cluster.Find(ctx, 0)
	must(err)
	from, err := cluster.Launch(ctx, install, nil)
	must(err)
	to, err := cluster.Launch(ctx, install, nil)
	must(err)

	conn, err := pgx.Connect(ctx, from.URL("postgres"))
	must(err)
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, `CREATE TABLE orders (id int PRIMARY KEY, region text);
		INSERT INTO orders SELECT n, (ARRAY['eu', 'us'])[1 + n % 2] FROM generate_series(1, 100) n`)
	must(err)
	return from.URL("postgres"), to.URL("postgres"), func() { must(errors.Join(from.Remove(), to.Remove())) }
}

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}
