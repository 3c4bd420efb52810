package engine

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/lease"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/preflight"
	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// Copy makes one consistent copy. It is a first copy under a stream that no
// other command can name and that has no slot, so its state lasts only as long as it does.
func (r *Runner) Copy(ctx context.Context) (report.Sync, error) {
	r.takeCopysName()
	err := r.run(ctx, needs{turn: patientTurn, noSlot: true}, func(ctx context.Context, s *session) error {
		resumed := s.stream != nil && s.stream.Phase == position.Copying
		if resumed && (!s.options.Spec.Equal(s.stream.Settings.Selection.Spec) || s.options.NoOwner != s.stream.Settings.NoOwner) {
			return errCopyUnfinished()
		}
		var err error
		if s.stream != nil {
			err = s.onTargetDurably(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
				s.pos, err = position.Claim(ctx, conn, s.stream.ID)
				return err
			})
		}
		if err == nil && !resumed {
			err = s.register(ctx, preflight.CopyOnly)
		}
		if err != nil {
			return err
		}
		if err := s.copyOnce(ctx, resumed); err != nil {
			return err
		}
		return s.dropTarget(ctx)
	})
	if fault.Is(err, identity.IdentityChanged) { // its own fix is for a stream
		err = errCopyUnfinished()
	}
	r.result.AppliedLSN = 0
	return r.result, err
}

// CopyUnfinished refuses to build on what an interrupted copy left.
const CopyUnfinished fault.Code = "copy_unfinished"

// TableKeepsChanging ends a copy that has started over maxCopyRestarts times.
const TableKeepsChanging fault.Code = "table_keeps_changing"

const maxCopyRestarts = 2

// copySuffix makes the name of a copy's stream, which no user can give.
const copySuffix = " (copy)"

func (r *Runner) takeCopysName() {
	r.cfg.Name += copySuffix
	r.lease = lease.For(r.cfg.Name)
}

func errCopyUnfinished() error {
	return fault.Refuse(CopyUnfinished, "The target holds a copy that did not finish, so its tables lack rows and indexes.").
		WithFix("run pgratchet copy again with the source and the options that it had, or start anew in an empty database")
}

// refuseUnfinishedCopy keeps a new stream from taking half-made tables for the user's own.
func (r *Runner) refuseUnfinishedCopy(ctx context.Context, target *pgx.Conn) error {
	left, err := position.Find(ctx, target, r.cfg.Name+copySuffix)
	if err == nil && left != nil && left.Phase == position.Copying {
		return errCopyUnfinished()
	}
	return err
}

func (s *session) copyOnce(ctx context.Context, resumed bool) error {
	var v view
	var err error
	if v.Name, err = exportSnapshot(ctx, &s.sourceControl); err != nil {
		return err
	}
	first, err := s.readSchema(ctx, v)
	if err == nil && !resumed {
		err = s.beginCopy(ctx, first)
	}
	if err == nil {
		err = s.createSchema(ctx)
	}
	if err == nil && resumed {
		err = s.startOver(ctx, first)
	}
	if err != nil {
		return err
	}
	if _, err = s.copyAll(ctx, first); !stale(err) {
		return err
	}
	if s.copyRestarts++; s.copyRestarts <= maxCopyRestarts {
		return retry.Transient(err)
	}
	return fault.Refuse(TableKeepsChanging, "The copy lost its snapshot %d times to a table that was truncated, rewritten or altered; the last time: %s.", s.copyRestarts, err).
		WithFix("pause what does that and run again, or use pgratchet sync in an empty database: it copies only such a table again").Because(err)
}

// startOver discards the rows of an earlier run, and brings its schema to the new snapshot: with no slot, no stream does.
func (s *session) startOver(ctx context.Context, first *firstView) error {
	s.log.Info().Msg("an earlier copy did not finish; copying all rows again")
	s.tally(func(r *report.Sync) { r.TablesCopied, r.RowsCopied = 0, 0 })
	if err := s.startApplier(ctx); err != nil {
		return err
	}
	if err := s.applier.SetState(ctx, tablesIn(s.applier.Catalog(), position.TableRebuilding)); err != nil {
		return err
	}
	return s.alignSchema(ctx, first.catalog)
}

// exportSnapshot has a control connection hold a snapshot until the session ends.
func exportSnapshot(ctx context.Context, c *control) (name string, err error) {
	err = c.do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		if err := pg.Exec(ctx, conn, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"); err != nil {
			return err
		}
		name, err = pg.Value[string](ctx, conn, "SELECT pg_export_snapshot()")
		return err
	})
	return name, err
}
