package schema

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
)

// Restamp stores live's file nodes, column versions and memberships for the
// tables that have not diverged, so that harmless changes do not add up to
// what looks like a rewrite.
func (f *Follower) Restamp(ctx context.Context, conn *pgx.Conn, live catalog.Catalog) error {
	diverged := map[uint32]bool{}
	for _, d := range catalog.Diverged(f.objects, live) {
		diverged[d.OID] = true
	}
	for ref, now := range live {
		if !diverged[ref.OID] {
			f.stamp(now)
		}
	}
	return f.flush(ctx, conn)
}

// Recopy has tables copied again, and stamps them as they are in live, which
// must be no older than the stream and no newer than their copy.
func (f *Follower) Recopy(ctx context.Context, conn *pgx.Conn, live catalog.Catalog, tables []uint32) (Effect, error) {
	for _, oid := range tables {
		f.stamp(live[catalog.Relation(oid)])
	}
	return Effect{Recopy: tables}, f.flush(ctx, conn)
}

func (f *Follower) stamp(now *catalog.Object) {
	if !now.HoldsRows() || !f.objects[now.Ref].HoldsRows() {
		return
	}
	stamped := *f.objects[now.Ref]
	stamped.FileNode, stamped.Membership = now.FileNode, now.Membership
	stamped.Attributes = slices.Clone(stamped.Attributes)
	for i := range stamped.Attributes {
		if a := now.Attribute(stamped.Attributes[i].Num); a != nil {
			stamped.Attributes[i].Xmin = a.Xmin
		}
	}
	if encode(&stamped) != encode(f.objects[now.Ref]) {
		f.put(&stamped)
	}
}
