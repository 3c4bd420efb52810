package schema

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// rename gives the target's objects their new names and schemas.
func (c *change) rename(ctx context.Context, objects []*catalog.Object) error {
	var steps []step
	for _, o := range objects {
		switch old := c.objects[o.Ref]; {
		case old == nil && o.Kind == catalog.KindSchema: // something may move into it
			steps = append(steps, step{object: o, ifAbsent: true, sql: o.Definition})
		case old != nil && !old.Unselected && (old.Name != o.Name || old.Schema != o.Schema):
			c.typesRenamed = c.typesRenamed || !o.IsPart()
			steps = append(steps, step{object: o, vital: o.Kind == catalog.KindTable, do: func() error { return c.move(ctx, o) }})
		}
	}
	return c.run(ctx, steps)
}

func (c *change) move(ctx context.Context, o *catalog.Object) error {
	old := c.objects[o.Ref] // an earlier rename may have moved it
	moved := *old
	var script []string
	if old.Schema != o.Schema && o.Kind != catalog.KindSchema && !o.NamedInParent() && o.Kind != catalog.KindIndex {
		script = append(script, c.alter(old)+"SET SCHEMA "+pg.Ident(o.Schema))
		moved.Schema = o.Schema
	}
	if old.Name != o.Name && o.Kind == catalog.KindConstraint {
		script = append(script, c.alter(c.objects[o.Parent])+"RENAME CONSTRAINT "+pg.Ident(old.Name)+" TO "+pg.Ident(o.Name))
	} else if old.Name != o.Name {
		script = append(script, c.alter(&moved)+"RENAME TO "+pg.Ident(o.Name))
	}
	// It is absent if it waits to be created, or was renamed with its parent's.
	present, err := c.exists(ctx, old)
	if err == nil && present {
		err = pg.Exec(ctx, c.conn, strings.Join(script, "; "))
	}
	if err != nil {
		return err
	}

	c.edit(old, func(e *catalog.Object) { e.Schema, e.Name = o.Schema, o.Name })
	relocate := func(e *catalog.Object) { e.Schema = o.Schema }
	for ref := range maps.Clone(c.parts[o.Ref]) {
		if part := c.objects[ref]; part.Kind != catalog.KindStatistics && part.Schema != o.Schema {
			c.edit(part, relocate)
		}
	}
	if o.Kind == catalog.KindSchema {
		for _, member := range c.objects {
			if member.Schema == old.Name {
				c.edit(member, relocate)
			}
		}
	}
	return nil
}

// rereadTypes takes from the target the names of the user's types in tables that
// were not just described. Unlike other stored text, they are used as they stand.
func (c *change) rereadTypes(ctx context.Context, described catalog.Catalog) error {
	var tables []uint32
	var idents, columns []string
	for ref, o := range c.objects {
		for _, a := range o.Attributes {
			if o.HoldsRows() && described[ref] == nil && a.TypeOID >= catalog.FirstUserOID {
				tables, idents, columns = append(tables, o.OID), append(idents, c.objects.Ident(o)), append(columns, a.Name)
			}
		}
	}
	type column struct {
		Table      uint32
		Name, Type string
	}
	found, err := pg.Collect[column](ctx, c.conn, `
		SELECT source, name, format_type(atttypid, atttypmod)
		FROM unnest($1::oid[], $2::text[], $3::text[]) stored (source, ident, name)
		  JOIN pg_attribute ON (attrelid, attname) = (to_regclass(ident), name::name)`, tables, idents, columns)
	for _, now := range found {
		if o := c.objects[catalog.Relation(now.Table)]; o.AttributeNamed(now.Name).Type != now.Type {
			c.edit(o, func(e *catalog.Object) {
				e.Attributes = slices.Clone(e.Attributes)
				e.AttributeNamed(now.Name).Type = now.Type
			})
		}
	}
	return err
}
