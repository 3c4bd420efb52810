package schema

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

//go:embed mute.sql
var muteSQL string

func query[T any](ctx context.Context, conn *pgx.Conn, name string, scan pgx.RowToFunc[T], args ...any) ([]T, error) {
	sql, err := catalog.Render(muteSQL+`{{template "`+name+`"}}`, "")
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(pg.Query(ctx, conn, sql, args...), scan)
}

// Mute keeps the code attached to the stream's tables from running on its rows.
func (f *Follower) Mute(ctx context.Context, conn *pgx.Conn) error {
	if err := f.muteTriggers(ctx, conn, f.refs()); err != nil {
		return err
	}
	checks, err := f.checks(ctx, conn, f.refs())
	if err != nil {
		return err
	}
	return f.toggle(ctx, conn, checks, func(k check) bool { return k.Impure && !k.Muted })
}

// MuteUnvalidated mutes, until Settle, the NOT VALID constraints that these tables' old rows may break.
func (f *Follower) MuteUnvalidated(ctx context.Context, conn *pgx.Conn, oids ...uint32) error {
	var refs []catalog.Ref
	for member := range family(f.objects, oids...) {
		refs = append(refs, catalog.Relation(member))
	}
	if err := f.liftNotNulls(ctx, conn, refs); err != nil {
		return err
	}
	for ref, o := range f.objects {
		if o.Kind == catalog.KindDomain {
			refs = append(refs, ref)
		}
	}
	checks, err := f.checks(ctx, conn, refs)
	if err != nil {
		return err
	}
	// An heir's copy may be valid where the parent's is not, and goes with it.
	unvalidated := map[string]bool{}
	for _, k := range checks {
		unvalidated[k.Name] = unvalidated[k.Name] || !k.Valid
	}
	f.checksSettled = false
	return f.toggle(ctx, conn, checks, func(k check) bool { return unvalidated[k.Name] && !k.Muted })
}

// Muted returns the triggers and rules that Mute disabled, as catalog.Compare
// names them. A muted check is described as it was, so it makes no difference.
func Muted(ctx context.Context, conn *pgx.Conn, streamID string) ([]string, error) {
	codes, err := query(ctx, conn, "recorded_code", pgx.RowToStructByPos[code], streamID)
	labels := make([]string, len(codes))
	for i, k := range codes {
		table := &catalog.Object{Ref: catalog.Relation(1), Kind: catalog.KindTable, Schema: k.Schema, Name: k.Table}
		labels[i] = catalog.Catalog{table.Ref: table}.Label(&catalog.Object{Kind: k.Kind, Name: k.Name, Parent: table.Ref})
	}
	return labels, err
}

// Release puts the triggers, rules, checks and replica identities as the source's owner had them.
func (f *Follower) Release(ctx context.Context, conn *pgx.Conn) error {
	codes, err := query(ctx, conn, "recorded_code", pgx.RowToStructByPos[code], f.streamID)
	if err != nil {
		return err
	}
	script := []string{"DELETE FROM pgratchet.muted_code WHERE stream_id = " + pg.Literal(f.streamID)}
	for _, k := range codes {
		script = append(script, fmt.Sprintf("ALTER TABLE ONLY %s %s %s %s", pg.Ident(k.Schema, k.Table), k.Firing, k.Kind, pg.Ident(k.Name)))
	}
	if err := pg.Exec(ctx, conn, strings.Join(script, "; ")); err != nil {
		return err
	}
	c := f.begin(conn, State{})
	var steps []step
	for _, o := range f.objects {
		if o.HoldsRows() && o.OwnIdentity != "" {
			steps = append(steps, step{object: o, sql: c.alterOnly(o) + "REPLICA IDENTITY " + o.OwnIdentity})
		}
	}
	if err := c.run(ctx, steps); err != nil {
		return err
	}
	checks, err := f.checks(ctx, conn, f.refs())
	if err != nil {
		return err
	}
	return f.toggle(ctx, conn, checks, func(k check) bool { return k.Muted })
}

// A code is a trigger or a rule that Mute disabled.
type code struct {
	Kind                        catalog.Kind
	Name, Schema, Table, Firing string
}

func (f *Follower) refs() []catalog.Ref { return slices.Collect(maps.Keys(f.objects)) }

// idents names the selected objects of one kind among refs.
func (f *Follower) idents(refs []catalog.Ref, kind catalog.Kind) []string {
	var names []string
	for _, ref := range refs {
		if o := f.objects[ref]; o != nil && o.Kind == kind && !o.Unselected {
			names = append(names, f.objects.Ident(o))
		}
	}
	return names
}

func (f *Follower) muteTriggers(ctx context.Context, conn *pgx.Conn, refs []catalog.Ref) error {
	script, err := query(ctx, conn, "record_code", pgx.RowTo[string], f.streamID, f.idents(refs, catalog.KindTable))
	if err != nil {
		return fmt.Errorf("disable triggers and rules: %w", err)
	}
	return pg.Exec(ctx, conn, strings.Join(script, "; "))
}

// unrecordSQL forgets how a trigger or a rule fired before it was muted.
func (c *change) unrecordSQL(o *catalog.Object) string {
	from := "pg_trigger WHERE (tgrelid, tgname)"
	if o.Kind == catalog.KindRule {
		from = "pg_rewrite WHERE (ev_class, rulename)"
	}
	return fmt.Sprintf("DELETE FROM pgratchet.muted_code WHERE stream_id = %s AND (class, object) IN (SELECT tableoid, oid FROM %s = (%s::regclass, %s))",
		pg.Literal(c.streamID), from, pg.Literal(c.objects.Ident(c.objects[o.Parent])), pg.Literal(o.Name))
}

// A check is a CHECK constraint on the target.
type check struct {
	Parent                      string // TABLE or DOMAIN, and its name
	Table, Domain               uint32
	Name, Definition, Comment   string
	Local, Valid, Muted, Impure bool
}

func (f *Follower) checks(ctx context.Context, conn *pgx.Conn, refs []catalog.Ref) ([]check, error) {
	return query(ctx, conn, "checks", pgx.RowToStructByPos[check], f.idents(refs, catalog.KindTable), f.idents(refs, catalog.KindDomain))
}

// toggle mutes the chosen checks that are not muted, and restores those that are.
func (f *Follower) toggle(ctx context.Context, conn *pgx.Conn, checks []check, chosen func(check) bool) error {
	checks = slices.DeleteFunc(checks, func(k check) bool { return !chosen(k) })
	var drops, adds []string
	for _, k := range checks {
		if !k.Local {
			continue
		}
		name, definition := pg.Ident(k.Name), k.Definition
		if !k.Muted {
			definition = muted(definition)
		}
		if k.Valid {
			definition += " NOT VALID"
		}
		drops = append(drops, fmt.Sprintf("ALTER %s DROP CONSTRAINT %s", k.Parent, name))
		adds = append(adds, fmt.Sprintf("ALTER %s ADD CONSTRAINT %s %s; COMMENT ON CONSTRAINT %[2]s ON %[4]s IS %[5]s",
			k.Parent, name, definition, strings.TrimPrefix(k.Parent, "TABLE "), pg.Literal(k.Comment)))
	}
	slices.Reverse(adds) // a parent's check merges with an heir's own
	if err := pg.Exec(ctx, conn, strings.Join(slices.Concat(drops, adds), "; ")); err != nil {
		return fmt.Errorf("replace checks: %w", err)
	}
	for _, k := range checks {
		if k.Valid {
			if err := f.revalidate(ctx, conn, k); err != nil {
				return err
			}
		}
	}
	return nil
}

// muted returns a check's definition with its expression short-circuited.
func muted(definition string) string {
	return strings.Replace(definition, "CHECK (", "CHECK ("+catalog.MutePrefix, 1)
}

// revalidate marks a check valid again. The source has vouched for every row, so
// where the role may, it does so in the catalog: VALIDATE would run the user's
// functions over the whole table while a cutover holds writes.
func (f *Follower) revalidate(ctx context.Context, conn *pgx.Conn, k check) error {
	err := pg.Try(ctx, conn, "UPDATE pg_constraint SET convalidated = true WHERE (conrelid, contypid, conname) = ($1, $2, $3)",
		k.Table, k.Domain, k.Name)
	if isRejection(err) {
		err = pg.Try(ctx, conn, fmt.Sprintf("ALTER %s VALIDATE CONSTRAINT %s", k.Parent, pg.Ident(k.Name)))
	}
	if isRejection(err) {
		f.Log.Warn().Err(err).Str("check", k.Name).Str("of", k.Parent).Msg("a check holds for new rows only")
		return nil
	}
	return err
}
