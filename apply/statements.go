package apply

import (
	"fmt"
	"slices"
	"strings"
)

// The SQL of both paths. A statement's parameters are the columns that find
// the row, with their old values, and then the columns to set. Everything is
// schema-qualified, since some tables are written under a user's search_path.

// A shape is the statements for updates that change the same columns.
type shape struct {
	changed, params []*column
	set, one        statement
}

func list(columns []*column, separator string, item func(i int, c *column) string) string {
	items := make([]string, len(columns))
	for i, c := range columns {
		items[i] = item(i, c)
	}
	return strings.Join(items, separator)
}

func names(columns []*column, prefix string) string {
	return list(columns, ", ", func(_ int, c *column) string { return prefix + c.ident })
}

// param and field are the two ways to write the nth value, counting from 0: as
// a parameter on the plain path, and as a column of unnested arrays on the other.
func param(n int) string { return fmt.Sprintf("$%d", n+1) }
func field(n int) string { return fmt.Sprintf("s.v%d", n) }

func overValues(sql string, columns ...[]*column) statement {
	s := statement{sql: sql}
	for _, c := range slices.Concat(columns...) {
		s.types = append(s.types, c.TypeOID)
	}
	return s
}

func overArrays(sql string, columns []*column) statement {
	s := statement{sql: sql}
	for _, c := range columns {
		s.types = append(s.types, c.ArrayOID)
	}
	return s
}

// unnest turns array parameters into rows. In a select list it does not
// expand composites, and needs no tuplestore.
func unnest(columns []*column) string {
	return "(SELECT " + list(columns, ", ", func(i int, _ *column) string { return fmt.Sprintf("pg_catalog.unnest($%d) AS v%d", i+1, i) }) + ") s"
}

// finder returns the columns that find a row.
func (t *table) finder() []*column {
	if t.lookup != nil {
		return t.lookup
	}
	return t.identity
}

func (t *table) matchKey(alias string, value func(int) string) string {
	return list(t.lookup, " AND ", func(i int, c *column) string {
		return fmt.Sprintf("%s.%s::%s %s %s::%s%s", alias, c.ident, c.Type, c.operator, value(i), c.Type, c.collation)
	})
}

// joinByKey is written so that only one plan exists: a probe of the key's index
// for each row of s. A plain join would scan the table for each statement
// whenever its statistics say that it is empty.
//
// ANY is the faster way: it can neither be hashed nor merged, and gives no reason
// to read a whole index. On a later column of an index it may go unused, so other
// keys go through the row's address.
func (t *table) joinByKey() string {
	if c := t.lookup[0]; len(t.lookup) == 1 && slices.Contains(probeTypes, c.TypeOID) {
		return fmt.Sprintf("t.%s::%s %s ANY (ARRAY[%s::%[2]s]%[5]s)", c.ident, c.Type, c.operator, field(0), c.collation)
	}
	return fmt.Sprintf("t.ctid = (SELECT x.ctid FROM ONLY %s x WHERE %s)", t.ident, t.matchKey("x", field))
}

// A row's image is its text. Unlike equality it exists for every type, and
// tells 1.0 from 1.00.
func image(fields string) string {
	return "ROW(" + fields + `)::pg_catalog.text COLLATE pg_catalog."C"`
}

func (t *table) imageOf(value func(int) string) string {
	return image(list(t.identity, ", ", func(i int, c *column) string { return value(i) + "::" + c.ModifiedType }))
}

// matchImage finds one row with the given image. The probes narrow the scan.
func (t *table) matchImage(probes []*column) string {
	where := image(names(t.identity, "x.")) + " = " + t.imageOf(param)
	for _, c := range probes {
		where = fmt.Sprintf("x.%s OPERATOR(pg_catalog.=) %s AND %s", c.ident, param(slices.Index(t.identity, c)), where)
	}
	return fmt.Sprintf("t.ctid = (SELECT x.ctid FROM ONLY %s x WHERE %s LIMIT 1)", t.ident, where)
}

// deleteByImage deletes as many copies of each image as the parameters hold,
// in one pass over the table. IS TRUE keeps each subquery a hash lookup, and the
// window does the counting: there is no join whose plan could go wrong.
func (t *table) deleteByImage(probes []*column) statement {
	narrow := "true"
	for _, c := range probes {
		array := param(slices.Index(t.identity, c))
		if c.indexed {
			narrow = fmt.Sprintf("x.%s OPERATOR(pg_catalog.=) ANY (%s)", c.ident, array)
			break
		}
		narrow += fmt.Sprintf(" AND (x.%s OPERATOR(pg_catalog.=) ANY (SELECT pg_catalog.unnest(%s))) IS TRUE", c.ident, array)
	}
	return overArrays(fmt.Sprintf(`WITH wanted AS (SELECT %s AS image FROM %s)
DELETE FROM ONLY %[3]s t WHERE t.ctid = ANY (ARRAY(
	SELECT tid FROM (
		SELECT tid, pg_catalog.row_number() OVER w AS copy, pg_catalog.count(*) FILTER (WHERE tid IS NULL) OVER w AS copies
		FROM (
			SELECT * FROM (SELECT x.ctid AS tid, %s AS image FROM ONLY %[3]s x WHERE %[5]s OFFSET 0) candidates
			WHERE (image IN (SELECT image FROM wanted)) IS TRUE
			UNION ALL SELECT NULL, image FROM wanted
		) both_sides
		WINDOW w AS (PARTITION BY image ORDER BY tid ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
	) numbered WHERE tid IS NOT NULL AND copy <= copies))`,
		t.imageOf(field), unnest(t.identity), t.ident, image(names(t.identity, "x.")), narrow), t.identity)
}

func (t *table) deleteWhere(where string) statement {
	return overValues(fmt.Sprintf("DELETE FROM ONLY %s t WHERE %s", t.ident, where), t.finder())
}

func (t *table) updateWhere(where string, changed []*column) statement {
	first := len(t.finder())
	sql := fmt.Sprintf("UPDATE ONLY %s t SET %s WHERE %s", t.ident,
		list(changed, ", ", func(i int, c *column) string { return c.ident + " = " + param(first+i) }), where)
	switch {
	case len(changed) == 0:
		sql = fmt.Sprintf("SELECT FROM ONLY %s t WHERE %s", t.ident, where)
	case slices.ContainsFunc(changed, func(c *column) bool { return c.AlwaysIdentity }):
		// No UPDATE can set such a column, but an INSERT can.
		all := slices.Concat(t.columns, t.extra)
		sql = fmt.Sprintf("WITH gone AS (DELETE FROM ONLY %[1]s t WHERE %s RETURNING *) INSERT INTO %[1]s (%[3]s) OVERRIDING SYSTEM VALUE SELECT %s FROM gone",
			t.ident, where, names(all, ""), list(all, ", ", func(_ int, c *column) string {
				if i := slices.Index(changed, c); i >= 0 {
					return param(first + i)
				}
				return "gone." + c.ident
			}))
	}
	return overValues(sql, t.finder(), changed)
}

// newShape builds the statements that set the columns marked in mask.
func (t *table) newShape(mask []byte) *shape {
	s := &shape{}
	for i, c := range t.columns {
		if mask[i] != 0 {
			s.changed = append(s.changed, c)
		}
	}
	if t.lookup == nil {
		return s
	}
	s.params, s.one = slices.Concat(t.lookup, s.changed), t.updateWhere(t.matchKey("t", param), s.changed)
	where, assignments := t.joinByKey(), []string(nil)
	for i, c := range s.changed {
		if value := field(len(t.lookup) + i); c.AlwaysIdentity {
			// If it did change the count falls short, and the plain path takes over.
			where += fmt.Sprintf(" AND (t.%s OPERATOR(pg_catalog.=) %s) IS TRUE", c.ident, value)
		} else {
			assignments = append(assignments, c.ident+" = "+value)
		}
	}
	sql := fmt.Sprintf("UPDATE ONLY %s t SET %s FROM %s WHERE %s", t.ident, strings.Join(assignments, ", "), unnest(s.params), where)
	if assignments == nil {
		sql = fmt.Sprintf("SELECT t.ctid FROM ONLY %s t, %s WHERE %s", t.ident, unnest(s.params), where)
	}
	s.set = overArrays(sql, s.params)
	return s
}

// buildStatements builds the statements that depend on the table alone.
func (t *table) buildStatements(inBinary bool) {
	t.shapes = map[string]*shape{}
	t.copy.sql, t.insertOne.sql = "COPY "+t.ident, "INSERT INTO "+t.ident+" DEFAULT VALUES"
	if len(t.columns) > 0 {
		t.copy.sql += " (" + names(t.columns, "") + ")"
		t.insertOne = overValues(fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES (%s)", t.ident, names(t.columns, ""),
			list(t.columns, ", ", func(i int, _ *column) string { return param(i) })), t.columns)
	}
	if t.copy.sql += " FROM STDIN"; inBinary {
		t.copy.sql += " (FORMAT binary)"
	}
	if t.lookup != nil {
		t.deleteOne = t.deleteWhere(t.matchKey("t", param))
		t.deleteSet = overArrays(fmt.Sprintf("DELETE FROM ONLY %s t USING %s WHERE %s", t.ident, unnest(t.lookup), t.joinByKey()), t.lookup)
	}
}
