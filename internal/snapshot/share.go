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

func (s Share) onSource() Table {
	t := s.Table
	t.Where = s.Filter() + " AND " + s.within(s.From)
	return t
}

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
	return s.digest(ctx, source, s.onSource().Where)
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

// Level makes the target's share equal to the source's. If it is so already, that takes no right to write.
func (s Share) Level(ctx context.Context, source, target *pgx.Conn, o Options) error {
	if equal, err := s.Equal(ctx, source, target); equal || err != nil {
		return err
	}
	if err := pg.Exec(ctx, target, "DELETE FROM ONLY "+s.Ident()+" WHERE "+s.within(s.To)); err != nil {
		return rejected(s.Table, err)
	}
	_, err := Copy(ctx, source, target, s.onSource(), Whole(), o)
	return err
}
