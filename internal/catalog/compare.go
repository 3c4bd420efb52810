package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Difference is one way in which the target's schema is not the source's.
type Difference struct {
	Object string `json:"object"` // as Catalog.Label gives it
	Detail string `json:"detail"`
}

// Compare matches two databases' objects by name. It ignores the order of
// columns, owners, grants, tablespaces and replica identities, and between major
// versions the SQL text that each deparses in its own way.
func Compare(source, target Catalog, sameMajor bool) []Difference {
	var found []Difference
	theirs := target.ByLabel()
	for label, s := range source.ByLabel() {
		t := theirs[label]
		delete(theirs, label)
		switch {
		case s.Unselected || s.clone():
		case t != nil:
			for _, detail := range contrast(source.traits(s, s, sameMajor), target.traits(t, s, sameMajor)) {
				found = append(found, Difference{label, detail})
			}
		default:
			found = append(found, Difference{label, "is missing on the target"})
		}
	}
	for label, t := range theirs {
		if !t.Unselected && !t.clone() {
			found = append(found, Difference{label, "is only on the target"})
		}
	}
	slices.SortFunc(found, func(a, b Difference) int {
		return cmp.Or(cmp.Compare(a.Object, b.Object), cmp.Compare(a.Detail, b.Detail))
	})
	return found
}

// ByLabel indexes the catalog by Label.
func (c Catalog) ByLabel() map[string]*Object {
	index := make(map[string]*Object, len(c))
	for _, o := range c {
		index[c.Label(o)] = o
	}
	return index
}

// clone reports whether o is a partition's copy of a foreign key, which each
// server names for itself.
func (o *Object) clone() bool { return o.Inherited && o.ConType == "f" }

// traits returns what Compare looks at in o, but for the columns that source omits.
func (c Catalog) traits(o, source *Object, deparsed bool) map[string]string {
	traits := map[string]string{}
	text := func(name, sql string) {
		if !deparsed && sql != "" {
			sql = "set"
		}
		traits[name] = sql
	}
	props := func(prefix string, props map[string]Prop) {
		for name, p := range props {
			if name == "default" {
				text(prefix+name, p.Do)
			} else if name != "tablespace" {
				traits[prefix+name] = p.Do
			}
		}
	}
	// These two come with the server, and their comments with its version.
	if o.Kind != KindExtension && (o.Kind != KindSchema || o.Name != "public") {
		traits["comment"], traits["mode"] = o.Comment, o.Mode
	}
	text("definition", o.Definition)
	text("partition bound", o.Bound)
	props("", o.Props)
	if o.NotValid {
		traits["validity"] = "NOT VALID"
	}
	if o.Unlogged {
		traits["persistence"] = "UNLOGGED"
	}
	for _, oid := range o.Inherits {
		if parent := c[Relation(oid)]; parent != nil {
			traits["parent "+parent.Path()] = "set"
		}
	}
	for _, l := range o.Labels {
		traits["list of labels"] += "'" + l.Name + "' "
	}
	for _, a := range o.Attributes {
		if theirs := source.AttributeNamed(a.Name); theirs != nil && theirs.Omitted {
			continue
		}
		name := "column " + readable(a.Name)
		traits[name] = a.summary()
		traits[name+" comment"] = a.Comment
		text(name+" default", a.Default)
		props(name+" ", a.Props)
	}
	return traits
}

func (a *Attribute) summary() string {
	words := []string{a.Type}
	if a.Collation != "" {
		words = append(words, "COLLATE", a.Collation)
	}
	if a.NotNull {
		words = append(words, "NOT NULL")
	}
	if a.Generated {
		words = append(words, "GENERATED")
	}
	// Partitions show their parent's identity only from version 17.
	if a.Identity != "" && !a.Inherited {
		words = append(words, "GENERATED", a.Identity, "AS IDENTITY")
	}
	return strings.Join(words, " ")
}

func contrast(source, target map[string]string) []string {
	names := maps.Clone(source)
	maps.Copy(names, target)
	var details []string
	for name := range names {
		if s, t := source[name], target[name]; s != t {
			details = append(details, fmt.Sprintf("%s is %s on the source and %s on the target", name, brief(s), brief(t)))
		}
	}
	return details
}

func brief(text string) string {
	if text == "" {
		return "absent"
	}
	return fmt.Sprintf("%.200q", strings.Join(strings.Fields(text), " "))
}

// A Divergence is a change to a table that the stream's rows cannot carry.
type Divergence struct {
	OID    uint32
	Table  string // as the command line takes it
	Detail string
}

const rewritten = "the table was rewritten"

// OnlyRows reports whether the table's definition still holds, so that a copy would mend it.
func (d Divergence) OnlyRows() bool { return d.Detail == rewritten }

// Diverged compares two descriptions of one source, and returns a Divergence for
// each table whose rows on the target can no longer be trusted.
func Diverged(stored, live Catalog) []Divergence {
	var found []Divergence
	for ref, was := range stored {
		if was.HoldsRows() && !live[ref].HoldsRows() {
			found = append(found, Divergence{ref.OID, was.Path(), "the table was dropped or left the selection"})
		}
	}
	for ref, now := range live {
		if !now.HoldsRows() {
			continue
		}
		if details := divergence(stored[ref], now); len(details) > 0 {
			found = append(found, Divergence{ref.OID, now.Path(), strings.Join(details, "; ")})
		}
	}
	slices.SortFunc(found, func(a, b Divergence) int { return cmp.Compare(a.OID, b.OID) })
	return found
}

func divergence(was, now *Object) []string {
	if !was.HoldsRows() {
		return []string{"the table is new"}
	}
	var details []string
	note := func(format string, args ...any) { details = append(details, fmt.Sprintf(format, args...)) }
	if was.Path() != now.Path() {
		note("the table was renamed from %s", was.Path())
	}
	if !slices.Equal(was.Inherits, now.Inherits) {
		note("the table was attached to or detached from a parent")
	}
	if was.Unlogged && !now.Unlogged {
		note("the table became logged")
	}
	for _, a := range was.Attributes {
		if now.Attribute(a.Num) == nil && !a.Omitted {
			note("column %s was dropped", readable(a.Name))
		}
	}
	touched := false
	for _, b := range now.Attributes {
		a := was.Attribute(b.Num)
		switch {
		case a == nil:
			note("column %s %s was added", readable(b.Name), b.Type)
		case a.Name != b.Name:
			note("column %s was renamed to %s", readable(a.Name), readable(b.Name))
		case a.Omitted:
		case a.TypeOID != b.TypeOID || a.TypMod != b.TypMod:
			note("column %s changed from %s to %s", readable(b.Name), a.Type, b.Type)
		case a.Generated != b.Generated || a.Generated && a.DefaultOID != b.DefaultOID:
			note("the generation of column %s changed", readable(b.Name))
		case a.DefaultOID != 0 && a.DefaultOID == b.DefaultOID: // ALTER COLUMN TYPE makes the default anew
		case a.Xmin != b.Xmin:
			touched = true
		}
	}
	// TRUNCATE and VACUUM FULL replace the file too, but leave the columns alone,
	// except that VACUUM FULL clears the value kept for rows older than a column.
	if touched && was.FileNode != now.FileNode {
		note(rewritten)
	}
	return details
}
