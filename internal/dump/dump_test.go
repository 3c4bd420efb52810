package dump

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/retry"
)

const roles = "CREATE ROLE owner; CREATE ROLE grantor; CREATE ROLE reader LOGIN"

// notCopied is what a source may hold that must not come out.
const notCopied = `
CREATE SCHEMA pgratchet;
CREATE TABLE pgratchet.log (n int);
CREATE FUNCTION pgratchet.fence() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE FUNCTION pgratchet.capture() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
CREATE PUBLICATION everything FOR ALL TABLES;
CREATE TRIGGER pgratchet_fence BEFORE INSERT ON parts FOR EACH ROW EXECUTE FUNCTION pgratchet.fence();
COMMENT ON TRIGGER pgratchet_fence ON parts IS 'pgratchet';
CREATE EVENT TRIGGER pgratchet_ddl ON ddl_command_end EXECUTE FUNCTION pgratchet.capture();
ALTER EVENT TRIGGER pgratchet_ddl ENABLE ALWAYS`

func host(t *testing.T, url string) pg.Host {
	t.Helper()
	e, err := pg.ParseEndpoint(pg.Source, url)
	require.NoError(t, err)
	return e.Hosts()[0]
}

func tools(t *testing.T, major int) Tools {
	t.Helper()
	found, err := Find(t.Context(), major, major)
	require.NoError(t, err)
	return found
}

func load(t *testing.T, db *pgtest.DB) *pgtest.DB {
	t.Helper()
	schema, err := os.ReadFile("testdata/schema.sql")
	require.NoError(t, err)
	db.Exec(t, string(schema))
	return db
}

func restore(t *testing.T, db *pgtest.DB, entries []Entry) {
	t.Helper()
	conn, err := host(t, db.URL).Connect(t.Context(), "test")
	require.NoError(t, err)
	defer conn.Close(t.Context())
	for _, e := range entries {
		require.NoError(t, pg.Exec(t.Context(), conn, e.SQL), e.SQL)
	}
}

// plainDump is the oracle: pg_dump's own script, which our parser never sees.
func plainDump(t *testing.T, db *pgtest.DB) string {
	t.Helper()
	out, err := host(t, db.URL).Command(t.Context(), filepath.Join(tools(t, 18).Dir, "pg_dump"), "--schema-only", "--restrict-key=k").Output()
	require.NoError(t, err)
	return string(out)
}

func named(t *testing.T, entries []Entry, kind, name string) Entry {
	t.Helper()
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Kind == kind && e.Name == name })
	require.GreaterOrEqual(t, i, 0, "no %s %s", kind, name)
	return entries[i]
}

func TestRoundTrip(t *testing.T) {
	for _, version := range []int{13, 18} {
		c := pgtest.Start(t, pgtest.Options{Version: version})
		source := c.NewDB(t)
		source.Exec(t, roles)
		want := plainDump(t, load(t, source))
		source.Exec(t, notCopied)
		source.Exec(t, "ALTER DATABASE "+pg.Ident(source.Name)+" SET standard_conforming_strings = off")

		for _, major := range slices.Compact([]int{version, 18}) {
			entries, err := tools(t, major).Schema(t.Context(), host(t, source.URL), Options{})
			require.NoError(t, err)
			target := c.NewDB(t)
			restore(t, target, entries)
			require.Equal(t, want, plainDump(t, target), "server %d, pg_dump %d", version, major)

			parent := named(t, entries, "TABLE", "parent")
			require.Equal(t, pgtest.Value[[]uint32](t, source, "SELECT ARRAY[tableoid, oid] FROM pg_class WHERE relname = 'parent'"), []uint32{parent.Class, parent.OID})
			require.Equal(t, "owner", parent.Owner)
			require.False(t, parent.Post)
			require.True(t, named(t, entries, "INDEX", "child_parent").Post)
			require.Equal(t, "odd; Type: VIEW; Schema: x; Owner: y", named(t, entries, "TABLE", "a; Type: INDEX; Schema: b; Owner: c").Schema)

			rest := Without(entries, func(e Entry) bool { return e.ID == parent.ID })
			target = c.NewDB(t)
			restore(t, target, rest)
			require.Equal(t, []string{"child"}, pgtest.Column[string](t, target,
				"SELECT relname::text FROM pg_class WHERE relname IN ('parent', 'child', 'names', 'counted')"))
		}
	}
}

func TestOptionsAndFailures(t *testing.T) {
	db := pgtest.Start(t, pgtest.Options{Settings: map[string]string{"allow_in_place_tablespaces": "on"}}).NewDB(t)
	db.Exec(t, roles)
	load(t, db).Exec(t, "CREATE TABLESPACE fast LOCATION ''")
	db.Exec(t, "ALTER TABLE child SET TABLESPACE fast")
	dump := func(url string, o Options) ([]Entry, error) { return tools(t, 18).Schema(t.Context(), host(t, url), o) }

	other := db.Connect(t)
	require.NoError(t, pg.Exec(t.Context(), other, "BEGIN ISOLATION LEVEL REPEATABLE READ"))
	snapshot, err := pg.Value[string](t.Context(), other, "SELECT pg_export_snapshot()")
	require.NoError(t, err)
	db.Exec(t, "CREATE TABLE late ()")

	entries, err := dump(db.URL, Options{Snapshot: snapshot, NoOwner: true, ExcludeTables: []string{pg.Ident("public", "line\nbreak")}})
	require.NoError(t, err)
	for _, e := range entries {
		require.NotRegexp(t, `OWNER TO|GRANT |\blate\b|break|fast`, e.SQL)
	}
	require.Equal(t, "fast", named(t, entries, "TABLE", "child").Tablespace)

	_, err = dump(db.URLAs("reader", ""), Options{})
	require.True(t, fault.Is(err, CodeFailed), "%v", err)
	require.ErrorContains(t, err, "permission denied")

	require.NoError(t, pg.Exec(t.Context(), other, "LOCK child"))
	_, err = dump(db.URL, Options{})
	require.True(t, retry.Passing(err), "%v", err)

	db.Cluster.Stop(t)
	_, err = dump(db.URL, Options{})
	require.True(t, retry.Passing(err), "%v", err)
}

func TestFindTakesTheOldestThatCanRead(t *testing.T) {
	installed := func(string) []string { return []string{t.TempDir(), tools(t, 18).Dir, tools(t, 13).Dir} }
	for source, want := range map[int]int{13: 13, 14: 18, 18: 18} {
		found, err := find(t.Context(), source, 16, installed)
		require.NoError(t, err)
		require.Equal(t, want, found.Major)
	}
	_, err := find(t.Context(), 16, 17, func(string) []string { return []string{t.TempDir()} })
	require.True(t, fault.Is(err, CodeMissing))
	require.ErrorContains(t, err, "postgresql-client-17")
}

func TestSplitLines(t *testing.T) {
	whole := []string{
		"'a\n''b'", "\"a\n\"\"b\"", "E'\\'\n'''", `date'\'`, "$a$ $$\n $b$ $a$", "a$b$ $1", "/* /* */ '\n */", "-- it's", "",
	}
	lines, err := splitLines(strings.Join(whole, "\n"))
	require.NoError(t, err)
	require.Equal(t, whole, lines)
	for _, open := range []string{"'", `"`, `E'\'`, "$a$ $$", "/* /* */"} {
		_, err := splitLines(open)
		require.ErrorIs(t, err, errUnterminated, open)
	}
}

// Whatever a string holds, it stays inside its entry.
func FuzzParseScript(f *testing.F) {
	f.Add("\n-- TOC entry 2 (class 0 OID 0)\n\\restrict '$$")
	f.Fuzz(func(t *testing.T, text string) {
		const header = "SET standard_conforming_strings = on;\n-- TOC entry 1 (class 0 OID 0)\n"
		_, _ = parseScript(header+text, nil, false) // must not panic
		sql := "COMMENT ON TABLE " + pg.Ident(text) + " IS " + pg.Literal(text) + ";"
		entries, err := parseScript(header+sql+"\n", nil, false)
		require.NoError(t, err)
		require.Equal(t, []Entry{{ID: 1, SQL: sql}}, entries)
	})
}
