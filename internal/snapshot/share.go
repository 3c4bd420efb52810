package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// A Share is the user's rows in an extension's table. The others come from the
// extension's script, which each server has run for itself.
type Share struct {
	Table
	// From and To are the extension's conditions on the source and on the target,
	// each from WHERE on. They can differ with its version.
	From, To string
}

// ShareOf returns the share of one of the source's tables, given the target's. It reports false for
// what is not copied, and until the target has the table: its extension may be yet to come.
func ShareOf(c catalog.Configuration, target []catalog.Configuration) (Share, bool) {
	i := slices.IndexFunc(target, func(t catalog.Configuration) bool { return t.Ident() == c.Ident() })
	if i < 0 || c.IsSequence || c.Acts() {
		return Share{}, false
	}
	return Share{Table{OID: c.OID, Schema: c.Schema, Name: c.Name, Columns: c.Columns}, c.Condition, target[i].Condition}, true
}

func (s Share) within(condition string) string {
	return fmt.Sprintf("ctid IN (SELECT ctid FROM ONLY %s %s\n)", s.Ident(), condition)
}

func (s Share) onSource() string { return s.Filter() + " AND " + s.within(s.From) }

// A Digest stands for a set of rows. The zero one is the empty set.
type Digest struct{ rows, sum uint64 }

// Write adds one row.
func (d *Digest) Write(row []byte) (int, error) {
	hash := sha256.Sum256(row)
	d.rows, d.sum = d.rows+1, d.sum+binary.BigEndian.Uint64(hash[:])
	return len(row), nil
}

// SourceDigest reads the share on the source.
func (s Share) SourceDigest(ctx context.Context, source *pgx.Conn) (Digest, error) {
	return s.digest(ctx, source, s.onSource())
}

// TargetDigest reads the share on the target.
func (s Share) TargetDigest(ctx context.Context, target *pgx.Conn) (Digest, error) {
	return s.digest(ctx, target, s.within(s.To))
}

func (s Share) digest(ctx context.Context, conn *pgx.Conn, where string) (d Digest, err error) {
	_, err = conn.PgConn().CopyTo(ctx, &d, fmt.Sprintf("COPY (SELECT %s FROM ONLY %s WHERE %s) TO STDOUT", pg.Idents(s.Columns), s.Ident(), where))
	return d, err
}

// Equal reports whether both sides have the same rows in the share.
func (s Share) Equal(ctx context.Context, source, target *pgx.Conn) (bool, error) {
	want, err := s.SourceDigest(ctx, source)
	if err != nil {
		return false, fmt.Errorf("read %s: %w", s, err)
	}
	got, err := s.TargetDigest(ctx, target)
	return got == want, rejected(s.Table, err)
}

// hash is SQL for what stands for a row on the target.
func (s Share) hash() string {
	return "hashtextextended(ROW(" + pg.Idents(s.Columns) + `)::text COLLATE "C", 0)`
}

// Held returns the hashes of the share's rows on the target.
func (s Share) Held(ctx context.Context, target *pgx.Conn) ([]int64, error) {
	return pg.Column[int64](ctx, target, "SELECT "+s.hash()+" FROM ONLY "+s.Ident()+" "+s.To)
}

// incoming holds the source's share until the target's transaction ends.
const incoming = "pg_temp.pgratchet_share"

// Level gives the target the source's share. Of other rows it deletes only those in known, which is
// what the last call returned: the rest are the target's own, or another stream's. It reports whether
// it wrote to the table; if not, it needed no right to.
func (s Share) Level(ctx context.Context, source, target *pgx.Conn, known []int64, o Options) (now []int64, wrote bool, err error) {
	columns, filled := pg.Idents(s.Columns), len(known) > 0
	err = Read(ctx, source, s.Table, func(from Layout) (err error) {
		rows := "SELECT " + columns + " FROM " + from.From + " WHERE " + s.onSource()
		if !filled {
			if filled, err = pg.Value[bool](ctx, source, "SELECT EXISTS ("+rows+")"); !filled {
				return err
			}
		}
		_, err = pipe{
			source: source.PgConn(), read: "COPY (" + rows + ") TO STDOUT",
			target: target.PgConn(), write: fmt.Sprintf("CREATE TEMPORARY TABLE %[1]s ON COMMIT DROP AS SELECT %s FROM %s WITH NO DATA; COPY %[1]s FROM STDIN", incoming, columns, s.Ident()),
		}.run(ctx, s.Table, o)
		return err
	})
	if err != nil || !filled {
		return nil, false, err
	}
	if now, err = pg.Column[int64](ctx, target, "SELECT "+s.hash()+" FROM "+incoming); err != nil {
		return nil, false, err
	}
	// These are the rows of ours of which the table has too many or too few.
	uneven, err := pg.Column[int64](ctx, target, `SELECT hash FROM (
			SELECT unnest($1::int8[]), 0, true UNION ALL SELECT unnest($2::int8[]), 1, true
			UNION ALL SELECT `+s.hash()+`, -1, false FROM ONLY `+s.Ident()+`) AS seen (hash, copies, ours)
		GROUP BY hash HAVING bool_or(ours) AND sum(copies) <> 0`, known, now)
	if err != nil || len(uneven) == 0 {
		return now, false, rejected(s.Table, err)
	}
	where := " WHERE " + s.hash() + " IN (SELECT unnest($1::int8[]))"
	if err = pg.Exec(ctx, target, "DELETE FROM ONLY "+s.Ident()+where, uneven); err == nil {
		err = pg.Exec(ctx, target, fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT * FROM %s%s", s.Ident(), columns, incoming, where), uneven)
	}
	return now, true, rejected(s.Table, err)
}
