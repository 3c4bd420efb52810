package engine

import (
	"context"
	"errors"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/source"
)

// keysAPage bounds the keys that go into one statement.
const keysAPage = 50_000

// refresh brings a table's finished parts to the snapshot, and returns those that still hold.
func (c *firstLoad) refresh(ctx context.Context, h *haul, l *load, done []snapshot.Part) ([]snapshot.Part, error) {
	errKeyless := errors.New("the table has changes and no key")
	eachPage := func(fn func(snapshot.Keys) error) error {
		keys, seen := snapshot.Keys{Columns: l.Key}, map[string]bool{}
		flush := func() error {
			page := keys
			if keys.Rows = nil; len(page.Rows) == 0 {
				return nil
			}
			clear(seen)
			return fn(page)
		}
		err := position.ReadSpool(ctx, h.target, c.stream.ID, l.OID, func(messages []byte) error {
			changes, err := source.DecodeSpool(messages)
			if l.Key == nil {
				return errKeyless
			}
			for i := range changes {
				keys.Rows = changes[i].AppendKeys(keys.Rows, l.Key, seen)
			}
			if err != nil || len(keys.Rows) < keysAPage {
				return err
			}
			return flush()
		})
		if err != nil {
			return err
		}
		return flush()
	}
	// All stale rows go before any fresh one comes, in case of a second unique
	// index. A key may be on several pages, so each evicts again before it fetches.
	pages := 0
	err := eachPage(func(keys snapshot.Keys) error {
		pages++
		return snapshot.Evict(ctx, h.target, l.Table, keys)
	})
	if errors.Is(err, errKeyless) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	err = pg.InSnapshot(ctx, h.source, c.snapshot, func() error {
		return eachPage(func(keys snapshot.Keys) error {
			if pages > 1 {
				if err := snapshot.Evict(ctx, h.target, l.Table, keys); err != nil {
					return err
				}
			}
			rows, err := snapshot.Fetch(ctx, h.source, h.target, l.Table, keys, done, c.limiter)
			h.rows += rows
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return done, position.ClearSpool(ctx, h.target, c.stream.ID, l.OID)
}
