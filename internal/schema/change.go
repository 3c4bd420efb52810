package schema

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// A change is one call's work on the target.
type change struct {
	*Follower
	conn  *pgx.Conn
	state State
	major int // the target's

	recopy map[uint32]bool
	// remute says that a trigger or a rule may have been enabled.
	remute bool
	// typesRenamed says that stored columns may name their types wrongly.
	typesRenamed bool
	// failed is told of each step that could not be done, and may end the change.
	failed func(step, error) error
}

func (f *Follower) begin(conn *pgx.Conn, state State) *change {
	c := &change{Follower: f, conn: conn, state: state, major: pg.Major(conn.PgConn()), recopy: map[uint32]bool{}}
	c.failed = c.report
	return c
}

// report refuses to go on without a vital step, and logs the loss of any other.
func (c *change) report(s step, err error) error {
	if s.vital {
		return refuse(s.object, "%v", err).Because(err)
	}
	c.Log.Warn().Err(err).Str("object", c.objects.Label(s.object)).Msg("a schema change was not followed")
	return nil
}

// follow drops gone from the target, and brings described to it.
func (c *change) follow(ctx context.Context, gone []*catalog.Object, described catalog.Catalog) error {
	if err := c.drop(ctx, gone); err != nil {
		return err
	}
	var changed []*catalog.Object
	for _, o := range described {
		// A drop may cascade further on the target than it did on the source.
		if old := c.objects[o.Ref]; old == nil || len(gone) > 0 || encode(old) != encode(o) {
			changed = append(changed, o)
		}
	}
	sortForCreation(changed, c.objects, described)
	if err := c.rename(ctx, changed); err != nil {
		return err
	}
	olds := catalog.Catalog{}
	for _, o := range changed {
		if old := c.objects[o.Ref]; old != nil && !old.Unselected {
			olds[o.Ref] = old
		}
		c.put(o)
	}
	if err := c.converge(ctx, changed, olds); err != nil || !c.typesRenamed {
		return err
	}
	return c.rereadTypes(ctx, described)
}

// converge makes the target's objects, which olds describes, into the stored ones.
func (c *change) converge(ctx context.Context, objects []*catalog.Object, olds catalog.Catalog) error {
	if err := c.liftKeys(ctx, objects, olds); err != nil {
		return err
	}
	p := plan{change: c}
	for _, o := range objects {
		if c.objects.Exposes(o) {
			p.steps = append(p.steps, c.showNothing(o))
		}
		if o.Unselected {
			continue
		}
		present, err := c.exists(ctx, o)
		if err != nil {
			return err
		}
		p.object(olds[o.Ref], o, present)
	}
	created, err := EnsureRoles(ctx, c.conn, p.roles)
	if err != nil && !isRejection(err) {
		return err
	}
	if err != nil {
		c.Log.Warn().Err(err).Msg("a role could not be created")
	}
	if len(created) > 0 {
		c.Log.Info().Strs("roles", created).Msg("created roles without login")
	}
	slices.SortStableFunc(p.steps, func(a, b step) int { return cmp.Compare(a.phase, b.phase) })
	return c.run(ctx, p.steps)
}

// showNothing stands in for a restrictive policy that the target cannot have.
// Hiding every row is the safe side, until an operator widens the selection.
func (c *change) showNothing(policy *catalog.Object) step {
	c.Log.Warn().Str("object", c.objects.Label(policy)).Msg("a restrictive policy reads what the selection leaves out; on the target it hides every row")
	name := pg.Ident(policy.Name) + " ON " + c.objects.Ident(c.objects[policy.Parent])
	return step{object: policy, phase: adorn, sql: "DROP POLICY IF EXISTS " + name + "; CREATE POLICY " + name + " AS RESTRICTIVE USING (false)"}
}

var creationOrder = []catalog.Kind{
	catalog.KindSchema, catalog.KindExtension, catalog.KindCollation, catalog.KindType, catalog.KindDomain,
	catalog.KindFunction, catalog.KindProcedure, catalog.KindAggregate, catalog.KindTable, catalog.KindSequence,
	catalog.KindView, catalog.KindMatView, catalog.KindIndex, catalog.KindConstraint, catalog.KindStatistics,
	catalog.KindTrigger, catalog.KindRule, catalog.KindPolicy,
}

// sortForCreation orders objects by kind, and parent tables before their heirs.
func sortForCreation(objects []*catalog.Object, stored, described catalog.Catalog) {
	find := func(ref catalog.Ref) *catalog.Object { return cmp.Or(described[ref], stored[ref]) }
	var depth func(o *catalog.Object) int
	depth = func(o *catalog.Object) (d int) {
		if o == nil {
			return 0
		}
		if o.IsPart() {
			return depth(find(o.Parent))
		}
		for _, parent := range o.Inherits {
			d = max(d, 1+depth(find(catalog.Relation(parent))))
		}
		return d
	}
	rank := func(o *catalog.Object) int {
		if o.Parent.Class == catalog.ClassType { // a domain in an array column can take no new check
			return slices.Index(creationOrder, catalog.KindAggregate)
		}
		return slices.Index(creationOrder, o.Kind)
	}
	slices.SortFunc(objects, func(a, b *catalog.Object) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(depth(a), depth(b)), cmp.Compare(a.OID, b.OID))
	})
}

func (c *change) drop(ctx context.Context, gone []*catalog.Object) error {
	sortForCreation(gone, c.objects, nil)
	going := refSet{}
	for _, o := range gone {
		going[o.Ref] = true
	}
	var steps []step
	for _, o := range slices.Backward(gone) {
		if (!o.Unselected || c.objects.Exposes(o)) && !o.Inherited && !o.IsIdentity && (!o.IsPart() || !going[o.Parent]) {
			steps = append(steps, step{object: o, vital: o.Kind == catalog.KindTable, sql: c.dropSQL(o)})
		}
	}
	if err := c.run(ctx, steps); err != nil {
		return err
	}
	for _, o := range gone {
		c.remove(o.Ref)
	}
	return nil
}

func (c *change) dropSQL(o *catalog.Object) string {
	switch o.Kind {
	case catalog.KindSchema: // no CASCADE: the target may keep tables of its own there
		return "DROP SCHEMA IF EXISTS " + c.objects.Ident(o)
	case catalog.KindConstraint:
		return c.alter(c.objects[o.Parent]) + "DROP CONSTRAINT IF EXISTS " + pg.Ident(o.Name) + " CASCADE"
	}
	return fmt.Sprintf("DROP %s IF EXISTS %s CASCADE", o.Kind, c.objects.Ident(o))
}

// plainIdent names o as GRANT and regprocedure do: an aggregate of no arguments has no star.
func (c *change) plainIdent(o *catalog.Object) string {
	return strings.Replace(c.objects.Ident(o), `"(*)`, `"()`, 1)
}

// alter starts an ALTER statement that reaches a table's heirs too.
func (c *change) alter(o *catalog.Object) string {
	return fmt.Sprintf("ALTER %s %s ", o.Kind, c.objects.Ident(o))
}

// alterOnly starts an ALTER statement that does not.
func (c *change) alterOnly(o *catalog.Object) string {
	if o.Kind == catalog.KindTable {
		return "ALTER TABLE ONLY " + c.objects.Ident(o) + " "
	}
	return c.alter(o)
}
