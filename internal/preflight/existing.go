package preflight

import (
	"context"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/report"
)

// checkExisting covers what the target has under the names of objects that are to be
// created. The copy leaves an object that exists as it is, so it must be a fit one.
func (c *checker) checkExisting(ctx context.Context) error {
	used, err := pg.Value[bool](ctx, c.Target, "SELECT EXISTS (SELECT FROM pg_depend WHERE objid >= 16384)")
	if err != nil || !used {
		return err
	}
	target, err := catalog.Describe(ctx, c.Target, catalog.Scope{})
	if err != nil {
		return err
	}
	relations := map[string]bool{}
	for _, o := range target {
		relations[o.Path()] = relations[o.Path()] || namesRelation(o)
	}
	differs := map[string]bool{}
	for _, d := range catalog.Compare(c.objects, target, c.source.major == c.target.major) {
		differs[d.Object] = true
	}
	var taken, unfit, kept []string
	theirs := target.ByLabel()
	for label, o := range c.objects.ByLabel() {
		switch twin := theirs[label]; {
		case o.Unselected, o.Parent != catalog.Ref{} && theirs[c.objects.Label(c.objects[o.Parent])] != nil: // it goes with its parent
		case twin == nil && namesRelation(o) && relations[o.Path()], twin != nil && o.IsPart():
			taken = append(taken, label)
		case twin == nil:
		case o.Partitioned && !twin.Partitioned, o.Kind == catalog.KindType && !slices.EqualFunc(o.Attributes, twin.Attributes, sameAttribute):
			unfit = append(unfit, label)
		case differs[label] && o.Kind != catalog.KindTable:
			kept = append(kept, label)
		}
	}
	if slices.Sort(taken); len(taken) > 0 {
		c.report(report.Blocker, CodeNameTaken, "On the target, something else has the name of %s.", some(taken)).
			fix("rename or drop what has the name there")
	}
	if slices.Sort(unfit); len(unfit) > 0 {
		c.report(report.Blocker, snapshot.CodeTargetDiffers, "These are not partitioned on the target, or have other attributes there: %s.", some(unfit)).
			fix("give them the source's definitions on the target, or drop them there")
	}
	if slices.Sort(kept); len(kept) > 0 {
		c.report(report.Warning, CodeObjectKept, "The target has these with other definitions than the source's, and keeps its own: %s.", strings.Join(kept, ", ")).
			fix("to get the source's, drop them on the target first")
	}
	return c.checkSequences(ctx)
}

// checkSequences covers those of the target's that will be set.
func (c *checker) checkSequences(ctx context.Context) error {
	counterparts, err := snapshot.Counterparts(ctx, c.Source, c.Target)
	if err != nil {
		return err
	}
	var schemas, names []string
	for _, sequence := range c.objects.Sequences() {
		own := snapshot.Name{Schema: sequence.Schema, Name: sequence.Name}
		for _, name := range append(counterparts[own], own) {
			schemas, names = append(schemas, name.Schema), append(names, name.Name)
		}
	}
	barred, err := pg.Column[string](ctx, c.Target, `SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relkind = 'S' AND (nspname, relname) IN (SELECT * FROM unnest($1::name[], $2::name[])) AND NOT has_table_privilege(c.oid, 'UPDATE') ORDER BY 1`, schemas, names)
	if len(barred) > 0 {
		c.report(report.Blocker, CodePrivilege, "The role %s may not set these sequences on the target: %s.", c.target.User, some(barred)).
			fix("on the target: GRANT ALL ON %s TO %s;", strings.Join(barred, ", "), c.target.User)
	}
	return err
}

// namesRelation reports whether o's name is one that no table, view, sequence or index of its schema can share.
func namesRelation(o *catalog.Object) bool {
	return o.Class == catalog.ClassRelation || slices.Contains([]string{"p", "u", "x"}, o.ConType)
}

// sameAttribute compares those of composite types, whose values travel by position.
func sameAttribute(a, b catalog.Attribute) bool { return a.Name == b.Name && a.Type == b.Type }
