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
		case source.Exposes(s):
			found = append(found, Difference{label, "is restrictive, and reads what the selection leaves out"})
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
			found = append(found, Difference{label, onlyOnTarget})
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

const onlyOnTarget = "is only on the target"

// Extra reports whether the difference is an object that the source does not have.
func (d Difference) Extra() bool { return d.Detail == onlyOnTarget }
