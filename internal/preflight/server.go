package preflight

import (
	"context"
	_ "embed"
	"math/rand/v2"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/report"
)

// The versions that are tested.
const (
	oldestMajor = 13
	newestMajor = 18
)

//go:embed server.sql
var serverSQL string

// A server is what server.sql says of one side.
type server struct {
	side  pg.Side
	conn  *pgx.Conn
	major int

	User, Database         string // quoted
	Superuser, BypassesRLS bool
	MayCreate, MayTemp     bool
	InRecovery, Fsync      bool
	Encoding, Locale       string
	Limits                 []connectionLimit

	WALLevel                string
	MaxSlots, UsedSlots     int
	MaxSenders, UsedSenders int
	WALCap                  int64  // bytes; negative is unlimited
	SlotTimeout             string // empty if there is none
	OldPrepared             []string

	HasStandby, Synchronous          bool
	ActiveStandbySlots, AwaitedSlots []string
}

type connectionLimit struct {
	Name                string
	Max, Reserved, Used int
	Before, After       string // the fix, around the new value
}

func (c *checker) readServers(ctx context.Context) (err error) {
	if c.source, err = c.readServer(ctx, pg.Source, c.Source); err != nil {
		return err
	}
	c.target, err = c.readServer(ctx, pg.Target, c.Target)
	return err
}

func (c *checker) readServer(ctx context.Context, side pg.Side, conn *pgx.Conn) (*server, error) {
	if conn == nil {
		return nil, nil
	}
	major := pg.Major(conn.PgConn())
	if major < oldestMajor || major > newestMajor {
		level := report.Warning
		if major < oldestMajor {
			level = report.Blocker
		}
		c.report(level, CodeVersion, "The %s runs PostgreSQL %d, and this pgratchet is made for %d to %d.", side, major, oldestMajor, newestMajor).
			fix("upgrade whichever is the older, the %s or pgratchet", side)
		if level == report.Blocker {
			return nil, nil
		}
	}
	s, err := pg.Value[server](ctx, conn, serverSQL, c.Scope.Publication())
	s.side, s.conn, s.major = side, conn, major
	return &s, err
}

// checkDistinct asks whether the two sides share their locks. The system
// identifier cannot tell, since a promoted or restored copy keeps it.
func (c *checker) checkDistinct(ctx context.Context) error {
	if c.source == nil || c.target == nil {
		return nil
	}
	key := rand.Int64() //nolint:gosec // it only has to be a key that nobody else uses
	return pg.InTx(ctx, c.Source, func() error {
		if err := pg.Exec(ctx, c.Source, "SELECT pg_advisory_xact_lock($1)", key); err != nil {
			return err
		}
		distinct, err := pg.Value[bool](ctx, c.Target, "SELECT pg_try_advisory_xact_lock($1)", key)
		if err == nil && !distinct {
			c.report(report.Blocker, CodeSameDatabase, "The source and the target are one and the same database, %s.", c.source.Database).
				fix("point --target at another database")
			c.target = nil // advice on making it fit to be a target would harm the source
		}
		return err
	})
}

func (c *checker) checkServers(context.Context) error {
	if c.source != nil {
		c.checkBudget(c.source)
		if c.streams() {
			c.checkDecoding()
			c.checkSourceFailover()
		}
	}
	if c.target != nil {
		c.checkBudget(c.target)
		c.checkDurability()
	}
	if c.source != nil && c.target != nil && c.Mode != ExistingStream {
		c.checkLikeness()
	}
	return nil
}

func (c *checker) checkBudget(s *server) {
	for _, l := range s.Limits {
		free := l.Max - l.Reserved - l.Used
		if c.Budget <= free {
			continue
		}
		level := report.Blocker
		if c.Mode == ExistingStream && c.Budget <= l.Max-l.Reserved {
			level = report.Warning // a running stream waits out a busy hour
		}
		c.report(level, CodeConnectionBudget, "The budget is %d connections, but on the %s %s is %d, which leaves %d.", c.Budget, s.side, l.Name, l.Max, max(free, 0)).
			fix("lower --max-connections, or on the %s: %s%d%s", s.side, l.Before, l.Max+c.Budget-free, l.After)
	}
}

func (c *checker) checkDurability() {
	t := c.target
	if t.InRecovery {
		c.report(report.Blocker, CodeInRecovery, "The target is a standby, which takes no writes.").
			fix("point --target at the primary, or promote it: SELECT pg_promote();")
	}
	if !t.Fsync {
		c.report(report.Warning, CodeFsyncOff, "The target runs with fsync = off, so a power cut can lose or corrupt what it has confirmed.").
			fix("on the target: ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();")
	}
	if c.streams() && t.HasStandby && !t.Synchronous {
		c.report(report.Warning, CodeFailover, "The target's standbys are asynchronous. One that is promoted may lack changes that the source has discarded, and would need a resync.").
			fix("on the target, name a standby in synchronous_standby_names")
	}
}

func (c *checker) checkLikeness() {
	s, t := c.source, c.target
	if t.major < s.major && c.copies() {
		c.report(report.Warning, CodeTargetOlder, "The target (%d) is older than the source (%d), and may not accept all of its schema.", t.major, s.major).
			fix("if the copy of the schema fails, create the tables on the target yourself and run again")
	}
	if s.Encoding != t.Encoding && (t.Encoding != "UTF8" || s.Encoding == "SQL_ASCII") {
		c.report(report.Warning, CodeEncoding, "The source's encoding is %s and the target's is %s. Text that the target cannot hold will stop the work.", s.Encoding, t.Encoding).
			fix("create the target with CREATE DATABASE %s TEMPLATE template0 ENCODING '%s';", t.Database, s.Encoding)
	}
	if s.Locale != t.Locale {
		c.report(report.Warning, CodeLocale, "The source's locale is %s and the target's is %s, so text may sort and change case differently.", s.Locale, t.Locale).
			fix("create the target from template0 with the source's LC_COLLATE, LC_CTYPE and locale provider")
	}
}

// checkPowers covers the privileges that belong to no table.
func (c *checker) checkPowers(ctx context.Context) error {
	// An existing stream shows this by its replication connection, with no error in the server's log.
	if s := c.source; s != nil && c.streams() && c.Mode != ExistingStream {
		// The privilege is checked first, and then the call fails on its arguments.
		if no, err := denied(ctx, s.conn, "SELECT pg_replication_slot_advance('', '0/0')"); err != nil {
			return err
		} else if no {
			c.report(report.Blocker, CodePrivilege, "The role %s may not use replication slots on the source.", s.User).
				fix("on the source: ALTER ROLE %s REPLICATION; on Amazon RDS: GRANT rds_replication TO %[1]s;", s.User)
		}
	}
	t := c.target
	if t == nil {
		return nil
	}
	if !t.MayCreate && c.Mode != ExistingStream {
		c.report(report.Blocker, CodePrivilege, "The role %s may not create schemas on the target, where pgratchet keeps its state in one.", t.User).
			fix("on the target: GRANT CREATE ON DATABASE %s TO %s;", t.Database, t.User)
	}
	if !t.MayTemp {
		c.report(report.Blocker, CodePrivilege, "The role %s may not create temporary objects on the target, which array columns need.", t.User).
			fix("on the target: GRANT TEMPORARY ON DATABASE %s TO %s;", t.Database, t.User)
	}
	no, err := denied(ctx, t.conn, "SET LOCAL session_replication_role = replica")
	if no {
		fix := "GRANT SET ON PARAMETER session_replication_role TO %s;"
		if t.major < 15 {
			fix = "ALTER ROLE %s SUPERUSER; or make it a member of your provider's administrator role"
		}
		c.report(report.Blocker, CodePrivilege, "The role %s may not set session_replication_role on the target, so triggers would fire a second time there.", t.User).
			fix("on the target: "+fix, t.User)
	}
	return err
}
