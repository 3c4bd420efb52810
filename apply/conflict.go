package apply

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/source"
)

// The conflicts.
const (
	RowMissing   fault.Code = "row_missing"
	RowDuplicate fault.Code = "row_duplicate"
	RowRejected  fault.Code = "row_rejected"
)

// A Conflict is the error behind a conflict's refusal.
type Conflict struct{ Table position.Table } //nolint:errname // PostgreSQL's word for it

func (c *Conflict) Error() string { return "a conflict in table " + c.Table.Name }

// A rejection is a statement on a table that failed or changed the wrong number of rows.
type rejection struct {
	table *table
	// change is the one change that the statement applied, on the plain path.
	change *source.Event
	// err is nil for a wrong count.
	err error
}

func (r *rejection) Error() string { return "the target rejected a change to " + r.table.ident }

// A stop is a transaction that cannot be applied.
type stop struct {
	lsn identity.LSN
	// early is whether lsn is only a bound, and the transaction may not even commit.
	early bool
	err   error
}

func (s *stop) Error() string { return s.err.Error() }

// explain rolls back at a stop, and returns the refusal for it. Other errors pass through.
func (a *Applier) explain(ctx context.Context, err error) error {
	halt, ok := errors.AsType[*stop](err)
	if !ok {
		return err
	}
	r, rejected := errors.AsType[*rejection](halt.err)
	if err := a.rollback(ctx); err != nil {
		return err
	}
	if halt.early {
		return source.ErrGuessedWrong
	}
	if !rejected {
		return halt.err
	}
	code, why := RowMissing, "the target has no such row"
	if e, ok := errors.AsType[*pgconn.PgError](r.err); ok {
		code, why = RowRejected, pg.WithoutValues(e)
		if e.Code == pgerrcode.UniqueViolation || e.Code == pgerrcode.ExclusionViolation {
			code = RowDuplicate
		}
	}
	verb := map[source.Kind]string{source.Insert: "insert", source.Update: "update", source.Delete: "delete"}[r.change.Kind]
	refusal := fault.Refuse(code, "Cannot %s the row %s of table %s: %s.", verb, a.describeKey(ctx, r), r.table.ident, why).
		Because(&Conflict{Table: position.Table{OID: r.table.relation.OID, Name: r.table.ident}})
	if halt.lsn == 0 { // from the spool, which keeps no transactions
		return refusal.WithFix("mend the target's table and run again")
	}
	refusal.Cause += fmt.Sprintf(" The stream stopped before that transaction, whose commit LSN is %s.", halt.lsn)
	return refusal.WithFix("mend the target and run again, or run %s, or leave the whole transaction out with pgratchet sync --skip-lsn %s",
		schema.ResyncCommand(r.table.ident), halt.lsn)
}

// describeKey returns the key of a rejected change, as in (id)=(7).
func (a *Applier) describeKey(ctx context.Context, r *rejection) string {
	t := r.table
	key := t.finder()
	if len(key) == 0 || t.lookup == nil && t.relation.Full {
		return "with no key"
	}
	values := appendData(nil, key, r.change.Identity().Values(nil))
	if a.binary {
		s := overValues("SELECT "+list(key, ", ", func(i int, _ *column) string { return param(i) }), key)
		result := a.conn.PgConn().ExecParams(ctx, s.sql, values, s.types, a.formats(), nil).Read()
		if len(result.Rows) == 0 {
			return "with an unreadable key"
		}
		values = result.Rows[0]
	}
	return fmt.Sprintf("(%s)=(%s)",
		list(key, ", ", func(_ int, c *column) string { return c.Name }),
		list(key, ", ", func(i int, _ *column) string { return strings.ToValidUTF8(fmt.Sprintf("%.200s", values[i]), "?") }))
}
