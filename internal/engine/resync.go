package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/selection"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// Resync copies the tables that match patterns again, or with none, everything under a new slot.
func (r *Runner) Resync(ctx context.Context, patterns []string) (report.Sync, error) {
	// Once the tables are marked, any run finishes the job.
	marked, all := false, len(patterns) == 0
	err := r.run(ctx, needs{turn: urgentTurn, newSlot: func() bool { return all && !marked }}, func(ctx context.Context, s *session) error {
		if err := s.requireStream(); err != nil {
			return err
		}
		if !all && !marked {
			if err := s.markMatching(ctx, patterns); err != nil {
				return err
			}
		} else if !marked {
			if err := s.replaceSlot(ctx); err != nil {
				return err
			}
		}
		marked = true
		if err := s.start(ctx); err != nil {
			return err
		}
		if err := s.catchUp(ctx); err != nil || !all {
			return err
		}
		if _, err := s.copyLargeObjects(ctx, ""); err != nil {
			return err
		}
		_, err := s.refreshViews(ctx, s.applier.Catalog())
		return err
	})
	return r.result, err
}

// requireStream refuses unless the stream is set up and not finished.
func (s *session) requireStream() error {
	switch {
	case s.stream == nil || s.stream.Phase == position.Preparing:
		return s.errNoStream()
	case s.stream.Phase == position.Finished:
		return s.errFinished()
	}
	return nil
}

func (s *session) markMatching(ctx context.Context, patterns []string) error {
	if err := s.startApplier(ctx); err != nil {
		return err
	}
	live, err := s.describeSource(ctx, "")
	if err != nil {
		return err
	}
	var tables []position.Table
	diverged := catalog.Diverged(s.applier.Catalog(), live)
	for _, pattern := range patterns {
		// No pattern matches a table that is gone or renamed, so it goes by the name that the stream knew.
		before := len(tables)
		for _, d := range diverged {
			known, ok := s.applier.Catalog().Table(d.OID)
			if d.Table == pattern || ok && (known.Ident() == pattern || known.Name == pattern) {
				tables = append(tables, position.Table{OID: d.OID, Name: d.Table, State: position.TableRebuilding})
			}
		}
		var oids []uint32
		err := s.sources.With(ctx, "catalog", func(ctx context.Context, conn *pgx.Conn) (err error) {
			oids, err = selection.Match(ctx, conn, []string{pattern})
			return err
		})
		if err != nil && (len(tables) == before || !errors.As(err, new(*fault.UsageError))) {
			return err
		}
		for _, oid := range oids {
			if t, ok := live.Table(oid); ok {
				tables = append(tables, position.Table{OID: oid, Name: t.Ident(), State: position.TableRebuilding})
			}
		}
		if len(tables) == before {
			return fault.Usage("--table", "%q matches no table of the stream", pattern)
		}
	}
	// Whatever else has these names on the target must make way for them.
	for _, t := range s.applier.Catalog().Tables() {
		if slices.ContainsFunc(tables, func(marked position.Table) bool { return marked.Name == t.Ident() }) {
			tables = append(tables, position.Table{OID: t.OID, Name: t.Ident(), State: position.TableRebuilding})
		}
	}
	return s.markRebuilding(ctx, tables)
}

// markRebuilding has tables rebuilt and copied, and sees that they are published before that.
func (s *session) markRebuilding(ctx context.Context, tables []position.Table) error {
	byOID := map[uint32]bool{}
	tables = slices.DeleteFunc(tables, func(t position.Table) bool {
		defer func() { byOID[t.OID] = true }()
		return byOID[t.OID]
	})
	if err := s.applier.SetState(ctx, tables); err != nil {
		return err
	}
	if err := s.publish(ctx); err != nil {
		return err
	}
	s.stream.Settings.Looked = ""
	defer s.stopStreaming(ctx)
	return s.saveStream(ctx)
}
