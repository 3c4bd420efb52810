package pgratchet

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/engine"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/selection"
	"github.com/pgratchet/pgratchet/report"
)

// The defaults.
const (
	DefaultName           = "default"
	DefaultMaxConnections = 6
	DefaultGiveUpAfter    = time.Minute
	DefaultFailbackAfter  = 15 * time.Minute
	DefaultFenceTimeout   = 10 * time.Second
	DefaultMaxLag         = 64 << 20
)

// Config names a stream and its two databases.
type Config struct {
	// Source and Target are libpq connection strings, as URLs or key=value
	// pairs. Several hosts are tiers, tried in order. Both are required.
	Source, Target string
	// Name tells the streams of one target apart: up to 63 letters, digits,
	// hyphens and underscores. The default is DefaultName.
	Name string
	// MaxConnections bounds the ordinary connections to each side. It must be
	// at least 3, and all but two of them copy or compare in parallel. The
	// default is DefaultMaxConnections.
	MaxConnections int
	// GiveUpAfter bounds how long one outage is waited out, by every call but a
	// Sync that runs for good. The default is DefaultGiveUpAfter.
	GiveUpAfter time.Duration
	// Logger receives the log. The zero value discards it.
	Logger zerolog.Logger
	// OnEvent, unless nil, receives events one at a time. It must not block.
	OnEvent func(report.Event)
}

// CopyOptions say what is copied, and how. A stream remembers its selection:
// a later Sync that gives none keeps it, and one that gives another changes it.
type CopyOptions struct {
	// Tables and ExcludeTables are patterns as pg_dump takes them. The default is every table.
	Tables, ExcludeTables []string
	// Filters keep some rows of a table: "orders: region = 'eu' AND id > 100".
	Filters []string
	// ExcludeColumns are left out, each as [schema.]table.column.
	ExcludeColumns []string
	// NoOwner leaves owners and grants out. A stream keeps what it began with.
	NoOwner bool
	// RateLimit bounds the bytes a second that a copy reads of tables. The default is no limit.
	RateLimit int64
}

// A SlotLossPolicy says what Sync does when the slot is lost or missing while it streams.
type SlotLossPolicy string

// The policies.
const (
	SlotLossRefuse SlotLossPolicy = "refuse"
	SlotLossResync SlotLossPolicy = "resync"
)

// SyncOptions tune Sync.
type SyncOptions struct {
	CopyOptions
	// UntilCaughtUp makes Sync return once the target has all that the source had
	// committed when the call began, or when its first copy ended.
	UntilCaughtUp bool
	// Listen is the address on which to serve health, metrics and status. The default is none.
	Listen string
	// SkipLSN is the commit LSN of one transaction to leave out, as a conflict names it.
	SkipLSN identity.LSN
	// OnSlotLoss defaults to SlotLossRefuse.
	OnSlotLoss SlotLossPolicy
	// FromSlot starts a new stream with no copy, from a copy of this slot, for a
	// target that holds exactly the commits before FromLSN. FromLSN defaults to the slot's position.
	FromSlot string
	FromLSN  identity.LSN
	// FailbackAfter is how long a better host must be healthy before the stream
	// goes back to it. The default is DefaultFailbackAfter.
	FailbackAfter time.Duration
}

// VerifyOptions tune Verify.
type VerifyOptions struct {
	// Repair mends the rows that differ.
	Repair bool
}

// ResyncOptions tune Resync.
type ResyncOptions struct {
	// Tables are patterns as pg_dump takes them. The default is every table, under a new slot.
	Tables []string
	// RateLimit bounds the bytes a second read. The default is no limit.
	RateLimit int64
}

// CutoverOptions tune Cutover.
type CutoverOptions struct {
	// Reverse sets up the opposite stream before the target takes a write.
	Reverse bool
	// Abort undoes a cutover that has not finished.
	Abort bool
	// FenceTimeout bounds the wait for open transactions. The default is DefaultFenceTimeout.
	FenceTimeout time.Duration
	// MaxLag is the most WAL, in bytes, that the stream may be behind. The default is DefaultMaxLag.
	MaxLag int64
	// Confirm, unless nil, is shown the plan before anything changes, and may decline it.
	Confirm func(report.Plan) bool
}

// DropOptions tune Drop.
type DropOptions struct {
	// Only is "source" or "target" to clean that side alone, when the other is gone for good.
	Only string
}

var validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,62}$`)

// Validate returns a *UsageError for the first field that is wrong. Every call validates its Config.
func (c Config) Validate() error {
	_, err := c.engine()
	return err
}

func (c Config) engine() (engine.Config, error) {
	e := engine.Config{
		Name:        cmp.Or(c.Name, DefaultName),
		Budget:      cmp.Or(c.MaxConnections, DefaultMaxConnections),
		GiveUpAfter: cmp.Or(c.GiveUpAfter, DefaultGiveUpAfter),
		Log:         c.Logger,
		OnEvent:     c.OnEvent,
	}
	var err error
	if e.Source, err = hosts(pg.Source, c.Source); err != nil {
		return e, err
	}
	if e.Target, err = hosts(pg.Target, c.Target); err != nil {
		return e, err
	}
	switch {
	case !validName.MatchString(e.Name):
		return e, fault.Usage("--name", "%q is not a stream name: use up to 63 letters, digits, hyphens and underscores", e.Name)
	case e.Budget < engine.MinBudget:
		return e, fault.Usage("--max-connections", "%d is too few: a stream needs %d", e.Budget, engine.MinBudget)
	case e.GiveUpAfter < 0:
		return e, fault.Usage("--give-up-after", "it must not be negative")
	}
	return e, nil
}

func hosts(side pg.Side, conninfo string) ([]pg.Host, error) {
	if strings.TrimSpace(conninfo) == "" {
		return nil, fault.Usage("--"+string(side), "a connection string is required, such as postgres://user@host/db")
	}
	endpoint, err := pg.ParseEndpoint(side, conninfo)
	if err != nil {
		return nil, err
	}
	return endpoint.Hosts(), nil
}

func (o CopyOptions) engine() (engine.Options, error) {
	e := engine.Options{
		Spec:    selection.Spec{Tables: o.Tables, ExcludeTables: o.ExcludeTables, Filters: o.Filters, ExcludeColumns: o.ExcludeColumns},
		NoOwner: o.NoOwner, RateLimit: o.RateLimit,
	}
	if o.RateLimit < 0 {
		return e, fault.Usage("--rate-limit", "it must not be negative")
	}
	return e, e.Spec.Validate()
}

func (o SyncOptions) engine() (engine.Options, error) {
	e, err := o.CopyOptions.engine()
	e.UntilCaughtUp, e.SkipLSN, e.FromSlot, e.FromLSN = o.UntilCaughtUp, o.SkipLSN, o.FromSlot, o.FromLSN
	e.ResyncOnSlotLoss, e.FailbackAfter = o.OnSlotLoss == SlotLossResync, cmp.Or(o.FailbackAfter, DefaultFailbackAfter)
	switch {
	case o.OnSlotLoss != "" && o.OnSlotLoss != SlotLossRefuse && o.OnSlotLoss != SlotLossResync:
		return e, fault.Usage("--on-slot-loss", "%q is neither refuse nor resync", o.OnSlotLoss)
	case o.FromLSN != 0 && o.FromSlot == "":
		return e, fault.Usage("--from-lsn", "it needs --from-slot")
	case o.FailbackAfter < 0:
		return e, fault.Usage("--failback-after", "it must not be negative")
	}
	return e, err
}
