package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/apply"
	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/position"
)

// A look compares the source's catalog with what the stream knows of it. It is
// what notices schema changes where there are no event triggers, and everywhere
// a trigger that was turned off or a table that was taken out of the publication.
//
// The two can be compared only once the stream has delivered every change that
// the description saw, and only if no later one has come. A table's place in the
// publication is compared regardless: at worst it is copied for nothing.
type look struct {
	// live is nil unless a look waits for the stream to reach mark.
	live        catalog.Catalog
	fingerprint string
	mark        identity.LSN
	// first is what the first copy saw, which serves the next look if nothing has changed.
	first *firstView
	// took is the work of the last look, and ended when that was done.
	took  time.Duration
	ended time.Time
	// glanced is the fingerprint that glance last found no fault with.
	glanced string
}

// Between two looks lies at least lookEvery, and lookRest times what the first took.
const (
	lookEvery = 5 * time.Second
	lookRest  = 20
)

func (s *session) fingerprint(ctx context.Context) (fingerprint string, err error) {
	err = s.onSource(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		fingerprint, err = catalog.Fingerprint(ctx, conn)
		return err
	})
	return fingerprint, err
}

// describeSource reads the source's catalog, as of a snapshot or else as of now.
func (s *session) describeSource(ctx context.Context, snapshot string) (live catalog.Catalog, err error) {
	err = s.sources.With(ctx, "catalog", func(ctx context.Context, conn *pgx.Conn) error {
		return reading(ctx, conn, snapshot, func() error {
			live, err = catalog.Describe(ctx, conn, s.scope())
			return err
		})
	})
	return live, err
}

// reading runs fn in one view of the database: the exported snapshot, or else a new one.
func reading(ctx context.Context, conn *pgx.Conn, snapshot string, fn func() error) error {
	if snapshot != "" {
		return pg.InSnapshot(ctx, conn, snapshot, fn)
	}
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(pgx.Tx) error { return fn() })
}

// tendLook looks now and then, while no copy is under way.
func (s *session) tendLook(ctx context.Context) (err error) {
	l, began := &s.look, time.Now()
	switch {
	case !s.applier.Ready():
		return nil
	case l.live != nil && s.applier.Position().LSN >= l.mark:
		err = s.finishLook(ctx, s.meanwhile)
	case l.live == nil && time.Since(l.ended) >= max(lookEvery, lookRest*l.took):
		l.took, err = 0, s.beginLook(ctx, s.meanwhile)
	default:
		return nil
	}
	l.took, l.ended = l.took+time.Since(began), time.Now()
	return err
}

// A reading of catalogs is slow enough to show as lag. A way to run one is
// atOnce, or meanwhile where the stream has no point to stop at.
type readingWay func(context.Context, func(context.Context) error) error

func atOnce(ctx context.Context, read func(context.Context) error) error { return read(ctx) }

// meanwhile keeps the stream going while read runs, which must not touch the applier.
func (s *session) meanwhile(ctx context.Context, read func(context.Context) error) error {
	readCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- read(readCtx) }()
	for len(done) == 0 {
		if err := s.step(ctx, identity.EndOfTime); err != nil {
			cancel()
			<-done
			return err
		}
	}
	return <-done
}

func (s *session) beginLook(ctx context.Context, run readingWay) error {
	l := &s.look
	first, looked := l.first, s.stream.Settings.Looked
	l.live, l.first = nil, nil
	err := run(ctx, func(ctx context.Context) (err error) {
		switch l.fingerprint, err = s.fingerprint(ctx); {
		case err != nil || l.fingerprint == looked:
		case first != nil && first.fingerprint == l.fingerprint:
			l.live = first.catalog
		default:
			l.live, err = s.describeSource(ctx, "")
		}
		return err
	})
	if err != nil || l.live == nil {
		return err
	}
	l.mark, err = s.mark(ctx)
	// In one cluster an idle position is not stored for a step this small.
	s.applier.Await(l.mark)
	return err
}

func (s *session) finishLook(ctx context.Context, run readingWay) error {
	live := s.look.live
	s.look.live = nil
	fingerprint, err := s.fingerprint(ctx)
	if err != nil {
		return err
	}
	outdated := fingerprint != s.look.fingerprint && s.stream.Settings.FollowsSchema
	var recopy []uint32
	if !outdated {
		if err := s.refuseDivergence(live); err != nil {
			return err
		}
		for _, d := range catalog.Diverged(s.applier.Catalog(), live) {
			recopy = append(recopy, d.OID) // all others were refused
		}
	}
	if len(s.republished(live)) > 0 {
		if err := s.publish(ctx); err != nil {
			return err
		}
		if live, err = s.describeSource(ctx, ""); err != nil {
			return err
		}
		recopy = append(recopy, s.republished(live)...)
	}
	if len(recopy) > 0 {
		s.log.Warn().Int("tables", len(recopy)).Msg("copying the tables that may have missed changes, outside the publication or in a rewrite")
		return s.recopy(ctx, live, recopy)
	}
	if outdated {
		return nil
	}
	err = s.applier.Edit(ctx, func(f *schema.Follower, _ schema.State) (schema.Effect, error) {
		return schema.Effect{}, f.Restamp(ctx, s.writer, live)
	})
	if err == nil {
		err = s.applier.Settle(ctx) // what is only postponed is not drift
	}
	if err != nil {
		return err
	}
	var drift []catalog.Difference
	var compareErr error
	edits := s.applier.Edits()
	err = run(ctx, func(ctx context.Context) error {
		drift, compareErr = s.compareSchemas(ctx, live, "")
		return nil
	})
	if err != nil || edits != s.applier.Edits() { // the target's schema moved on while it was read
		return err
	}
	if compareErr != nil {
		return compareErr
	}
	if !slices.Equal(drift, s.stream.Settings.Drift) && len(drift) > 0 {
		s.log.Warn().Int("differences", len(drift)).Str("first", drift[0].Object+" "+drift[0].Detail).Msg("the schemas differ; status lists how")
	}
	s.stream.Settings.Looked, s.stream.Settings.Drift = s.look.fingerprint, drift[:min(len(drift), 100)]
	return s.saveStream(ctx)
}

// republished returns the tables that have been out of the publication since they were described.
func (s *session) republished(live catalog.Catalog) (oids []uint32) {
	for _, t := range live.Tables() {
		if known, ok := s.applier.Catalog().Table(t.OID); ok && !t.Unlogged && (t.Membership != known.Membership || t.Membership == "") {
			oids = append(oids, t.OID)
		}
	}
	return oids
}

// blamePublication has a table copied again, in a new session, if its conflict
// may come of changes that it missed outside the publication. Other errors pass through.
func (s *session) blamePublication(ctx context.Context, cause error) error {
	conflict, ok := errors.AsType[*apply.Conflict](cause)
	if !ok || s.applier == nil {
		return cause
	}
	live, err := s.describeAtOnce(ctx)
	if err != nil || !slices.Contains(s.republished(live), conflict.Table.OID) {
		return cause
	}
	s.log.Warn().Str("table", conflict.Table.Name).Msg("the publication was tampered with; copying a table that missed changes")
	conflict.Table.State = position.TableRebuilding
	return cmp.Or(s.applier.SetState(ctx, []position.Table{conflict.Table}), errReopen)
}

// describeAtOnce reads the source's catalog without the pool, which a copy may have taken up.
func (s *session) describeAtOnce(ctx context.Context) (live catalog.Catalog, err error) {
	err = s.onSource(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return reading(ctx, conn, "", func() (err error) {
			live, err = catalog.Describe(ctx, conn, s.scope())
			return err
		})
	})
	return live, err
}

// glance is the part of a look that cannot wait, where schema changes are not
// followed: a Relation message may be the only sign that a table was rewritten.
func (s *session) glance(ctx context.Context) error {
	fingerprint, err := s.fingerprint(ctx)
	if err != nil || fingerprint == s.stream.Settings.Looked || fingerprint == s.look.glanced {
		return err
	}
	live, err := s.describeAtOnce(ctx)
	if err != nil {
		return err
	}
	s.look.glanced = fingerprint
	return s.refuseDivergence(live)
}

func (s *session) refuseDivergence(live catalog.Catalog) error {
	var tables, details []string
	rebuilding := s.applier.Unready(position.TableRebuilding)
	for _, d := range catalog.Diverged(s.applier.Catalog(), live) {
		if d.OnlyRows() && s.stream.Settings.FollowsSchema {
			continue // a look has it copied again
		}
		if _, found := slices.BinarySearch(rebuilding, d.OID); !found && len(tables) < 20 {
			tables, details = append(tables, d.Table), append(details, d.Table+": "+d.Detail)
		}
	}
	if tables == nil {
		return nil
	}
	return fault.Refuse(apply.SchemaChanged, "The source's schema changed, and the change was not followed. %s.", strings.Join(details, "; ")).
		WithFix("%s", schema.ResyncCommand(tables...))
}

// compareSchemas returns how the target's schema, as of a snapshot or else now, differs from live.
func (s *session) compareSchemas(ctx context.Context, live catalog.Catalog, snapshot string) (found []catalog.Difference, err error) {
	err = s.targets.With(ctx, "catalog", func(ctx context.Context, conn *pgx.Conn) error {
		return reading(ctx, conn, snapshot, func() error {
			scope := s.scope()
			scope.Full, scope.Omit = nil, nil // these hold the source's OIDs
			ours, err := catalog.Describe(ctx, conn, scope)
			if err != nil {
				return err
			}
			expected, err := s.muted(ctx, conn)
			// The definition of a table that the user made is the user's business.
			expected = append(expected, s.userMade(live, ours)...)
			slices.Sort(expected)
			found = slices.DeleteFunc(catalog.Compare(live, ours, pg.Major(conn.PgConn()) == s.sourceMajor), func(d catalog.Difference) bool {
				_, ok := slices.BinarySearch(expected, d.Object)
				return ok
			})
			return err
		})
	})
	return found, err
}

func (s *session) muted(ctx context.Context, conn *pgx.Conn) ([]string, error) {
	if s.stream.ID == "" {
		return nil, nil
	}
	return schema.Muted(ctx, conn, s.stream.ID)
}

// userMade returns the labels of the tables that the user made, and of their parts on either side.
func (s *session) userMade(live, target catalog.Catalog) (labels []string) {
	tables := map[string]bool{}
	for _, oid := range s.stream.Settings.UserTables {
		if o := live[catalog.Relation(oid)]; o != nil {
			tables[live.Label(o)] = true
		}
	}
	for _, c := range []catalog.Catalog{live, target} {
		for _, o := range c {
			if parent := c[o.Parent]; len(tables) > 0 && (tables[c.Label(o)] || parent != nil && tables[c.Label(parent)]) {
				labels = append(labels, c.Label(o))
			}
		}
	}
	return labels
}
