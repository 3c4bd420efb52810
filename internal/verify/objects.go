package verify

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
)

// Sequences describes each named sequence that the target lacks, or on which it
// would hand out a value that the source already has. A target that is ahead is
// right: a cutover leaves headroom. Neither connection may be in a transaction.
func Sequences(ctx context.Context, source, target *pgx.Conn, names []snapshot.Name) ([]string, error) {
	wanted, err := snapshot.ReadSequences(ctx, source, names)
	if err != nil {
		return nil, err
	}
	counterparts, err := snapshot.Counterparts(ctx, source, target)
	if err != nil {
		return nil, err
	}
	present, err := snapshot.ReadSequences(ctx, target, slices.Concat(append(slices.Collect(maps.Values(counterparts)), names)...))
	if err != nil {
		return nil, err
	}
	found := map[snapshot.Name]snapshot.Sequence{}
	for _, s := range present {
		found[snapshot.Name{Schema: s.Schema, Name: s.Name}] = s
	}
	descending, err := pg.Collect[snapshot.Name](ctx, source, `
		SELECT nspname, relname FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = relnamespace
		WHERE seqincrement < 0`)
	if err != nil {
		return nil, fmt.Errorf("read sequences: %w", err)
	}

	var differences []string
	for _, want := range wanted {
		name := snapshot.Name{Schema: want.Schema, Name: want.Name}
		if _, ok := found[name]; !ok && len(counterparts[name]) == 0 {
			differences = append(differences, fmt.Sprintf("sequence %s.%s is missing on the target", name.Schema, name.Name))
		}
		for _, there := range append(counterparts[name], name) {
			if got, ok := found[there]; ok && behind(got, want, slices.Contains(descending, name)) {
				differences = append(differences, fmt.Sprintf("sequence %s.%s is behind on the target: %s there, %s on the source", there.Schema, there.Name, position(got), position(want)))
			}
		}
	}
	return abridge(differences), nil
}

func behind(a, b snapshot.Sequence, descending bool) bool {
	if a.LastValue == b.LastValue {
		return b.IsCalled && !a.IsCalled
	}
	return a.LastValue < b.LastValue != descending
}

func position(s snapshot.Sequence) string {
	if s.IsCalled {
		return fmt.Sprintf("at %d", s.LastValue)
	}
	return fmt.Sprintf("before %d", s.LastValue)
}

// objectsAtOnce bounds how many large objects are described in one query.
const objectsAtOnce = 1000

// LargeObjects describes each large object that differs. With noOwner, owners
// and grants do not count.
func LargeObjects(ctx context.Context, source, target *pgx.Conn, noOwner bool) ([]string, error) {
	var oids []uint32
	for _, conn := range []*pgx.Conn{source, target} {
		listed, err := snapshot.ListLargeObjects(ctx, conn)
		if err != nil {
			return nil, fmt.Errorf("list large objects: %w", err)
		}
		oids = append(oids, listed...)
	}
	slices.Sort(oids)

	var differences []string
	for page := range slices.Chunk(slices.Compact(oids), objectsAtOnce) {
		wanted, err := snapshot.DescribeLargeObjects(ctx, source, page, noOwner)
		if err != nil {
			return nil, fmt.Errorf("read large objects on the source: %w", err)
		}
		found, err := snapshot.DescribeLargeObjects(ctx, target, page, noOwner)
		if err != nil {
			return nil, fmt.Errorf("read large objects on the target: %w", err)
		}
		for _, oid := range page {
			var problem string
			switch want, got := wanted[oid], found[oid]; {
			case want == got:
				continue
			case got.Contents == "":
				problem = "is missing on the target"
			case want.Contents == "":
				problem = "is only on the target"
			case want.Contents != got.Contents:
				problem = "has other contents on the target"
			default:
				problem = "has another owner, grants or comment on the target"
			}
			differences = append(differences, fmt.Sprintf("large object %d %s", oid, problem))
		}
	}
	return abridge(differences), nil
}

func abridge(differences []string) []string {
	if more := len(differences) - maxSamples; more > 0 {
		return append(differences[:maxSamples], fmt.Sprintf("and %d more", more))
	}
	return differences
}
