package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/position"
)

// An extension's own tables are not published: an upgrade of it rewrites them by
// a script, which the target runs for itself. The user's rows in them are copied.

// shares returns the user's part of the extensions' tables, for the extensions that both sides have.
func (s *session) shares(ctx context.Context, source, target *pgx.Conn) (shares []snapshot.Share, err error) {
	from, err := catalog.Configurations(ctx, source, s.scope())
	if err != nil || len(from) == 0 {
		return nil, err
	}
	to, err := catalog.Configurations(ctx, target, catalog.Scope{})
	for _, c := range from {
		if share, ok := snapshot.ShareOf(c, to); ok {
			share.Where = s.whereOf([]uint32{c.OID})
			shares = append(shares, share)
		}
	}
	return shares, err
}

// copyShares brings the shares to a snapshot, or else to now. It passes over those whose
// stamps are the ones given, updates the stamps, and returns the tables that it wrote to.
func (s *session) copyShares(ctx context.Context, u unstreamed, snapshotName string, stamps map[uint32]string) (copied []string, err error) {
	if !u.extensions {
		return nil, nil
	}
	s.sharing.Lock()
	defer s.sharing.Unlock()
	err = s.onBoth(ctx, "extensions", func(ctx context.Context, source, target *pgx.Conn) error {
		return reading(ctx, source, snapshotName, func() error {
			shares, err := s.shares(ctx, source, target)
			if err != nil {
				return err
			}
			for _, share := range shares {
				stamp, err := snapshot.Stamp(ctx, source, share.Table)
				wrote := false
				if err == nil && stamp != stamps[share.OID] {
					wrote, err = s.levelShare(ctx, source, target, share)
				}
				if err != nil {
					return err
				}
				if stamps[share.OID] = stamp; wrote {
					copied = append(copied, share.String())
					s.sharesWritten.Add(1)
					s.log.Info().Stringer("table", share).Msg("copied the rows of an extension's table")
				}
			}
			return nil
		})
	})
	if stale(err) {
		err = retry.Transient(err)
	}
	return copied, blameReader(err)
}

func (s *session) levelShare(ctx context.Context, source, target *pgx.Conn, share snapshot.Share) (wrote bool, err error) {
	err = pg.InTx(ctx, target, func() error {
		hashes, err := position.Share(ctx, target, s.stream.ID, share.String())
		if err != nil {
			return err
		}
		if hashes, wrote, err = share.Level(ctx, source, target, hashes, snapshot.Options{Limit: s.limiter}); err != nil {
			return err
		}
		return position.SaveShare(ctx, target, s.stream.ID, share.String(), hashes)
	})
	return wrote, err
}

// freshenShares brings the shares to now, for rows that may rely on them: a geography, for one, is checked against spatial_ref_sys.
func (s *session) freshenShares(ctx context.Context) error {
	_, err := s.copyShares(ctx, unstreamedIn(s.applier.Catalog()), "", map[uint32]string{})
	return err
}

func inheritShares(ctx context.Context, target *pgx.Conn, streamID string) error {
	found, err := catalog.Configurations(ctx, target, catalog.Scope{})
	for _, c := range found {
		share, ok := snapshot.ShareOf(c, found)
		if !ok {
			continue
		}
		err := pg.Attempt(ctx, target, func() error {
			hashes, err := share.Held(ctx, target)
			if err != nil {
				return err
			}
			return position.SaveShare(ctx, target, streamID, share.String(), hashes)
		})
		if err != nil && pg.State(err) != pgerrcode.InsufficientPrivilege { // it may be outside the selection
			return err
		}
	}
	return err
}

// blameReader explains a right that the source denies. What the target denies is explained already.
func blameReader(err error) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || e.Code != pgerrcode.InsufficientPrivilege || errors.As(err, new(*fault.Refusal)) {
		return err
	}
	return fault.Refuse(snapshot.CodePrivilege, "An extension keeps data where we may not read it: %s.", e.Message).
		WithFix("on the source, grant SELECT on it and USAGE on its schema; or leave its tables out with sync --exclude-table").Because(err)
}

// extensionSequences reads those that have been used. Setting one takes a right that only they justify.
func (s *session) extensionSequences(ctx context.Context, source *pgx.Conn) ([]snapshot.Sequence, error) {
	found, err := catalog.Configurations(ctx, source, s.scope())
	if err != nil {
		return nil, err
	}
	var names []snapshot.Name
	for _, c := range found {
		if c.IsSequence && !c.Acts() {
			names = append(names, snapshot.Name{Schema: c.Schema, Name: c.Name})
		}
	}
	sequences, err := snapshot.ReadSequences(ctx, source, names)
	return slices.DeleteFunc(sequences, func(sequence snapshot.Sequence) bool { return !sequence.IsCalled }), blameReader(err)
}

// compareShares describes those that differ.
func (s *session) compareShares(ctx context.Context, source, target *pgx.Conn) (differences []string, err error) {
	shares, err := s.shares(ctx, source, target)
	for _, share := range shares {
		if equal, err := share.Equal(ctx, source, target); err != nil {
			return nil, blameReader(err)
		} else if !equal {
			differences = append(differences, "the extension's table "+share.String()+" has other rows on the target")
		}
	}
	return differences, err
}
