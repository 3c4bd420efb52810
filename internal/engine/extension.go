package engine

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/internal/snapshot"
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
// stamps are the ones given, updates the stamps, and returns the tables that it looked into.
func (s *session) copyShares(ctx context.Context, u unstreamed, snapshotName string, stamps map[uint32]string) (copied []string, err error) {
	if !u.extensions {
		return nil, nil
	}
	err = s.onBoth(ctx, "extensions", func(ctx context.Context, source, target *pgx.Conn) error {
		return reading(ctx, source, snapshotName, func() error {
			shares, err := s.shares(ctx, source, target)
			if err != nil {
				return err
			}
			for _, share := range shares {
				stamp, err := snapshot.Stamp(ctx, source, share.Table)
				if err == nil && stamp != stamps[share.OID] {
					copied = append(copied, share.String())
					err = pg.InTx(ctx, target, func() error { return share.Level(ctx, source, target, snapshot.Options{Limit: s.limiter}) })
				}
				if err != nil {
					return err
				}
				stamps[share.OID] = stamp
			}
			return nil
		})
	})
	if stale(err) {
		err = retry.Transient(err)
	}
	return copied, err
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
	return slices.DeleteFunc(sequences, func(sequence snapshot.Sequence) bool { return !sequence.IsCalled }), err
}

// compareShares describes those that differ.
func (s *session) compareShares(ctx context.Context, source, target *pgx.Conn) (differences []string, err error) {
	shares, err := s.shares(ctx, source, target)
	for _, share := range shares {
		if equal, err := share.Equal(ctx, source, target); err != nil {
			return nil, err
		} else if !equal {
			differences = append(differences, "the extension's table "+share.String()+" has other rows on the target")
		}
	}
	return differences, err
}
