package schema_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/schema"
)

// A migration is one case of testdata/migrations.sql, which explains the format.
type migration struct {
	setup      string
	statements []string
	recopied   []string
}

func eachMigration(t *testing.T, fn func(*testing.T, migration)) {
	text, err := os.ReadFile("testdata/migrations.sql")
	require.NoError(t, err)
	for _, block := range strings.Split(string(text), "\n-- case: ")[1:] {
		name, body, _ := strings.Cut(block, "\n")
		directive := func(key string) string {
			return append(regexp.MustCompile(`(?m)^-- `+key+`: (.*)`).FindStringSubmatch(body), "", "")[1]
		}
		if since, _ := strconv.Atoi(directive("since")); since > min(pgtest.SourceVersion(t), pgtest.TargetVersion(t)) {
			continue
		}
		setup, stream, _ := strings.Cut(body, "-- stream\n")
		m := migration{setup, strings.Split(strings.TrimSpace(stream), ";\n"), strings.Fields(directive("recopied"))}
		t.Run(name, func(t *testing.T) { fn(t, m) })
	}
}

func TestMigrationsAreFollowed(t *testing.T) {
	eachMigration(t, func(t *testing.T, m migration) {
		r := newRig(t, m.setup).start()
		for _, sql := range m.statements {
			r.run(sql)
		}
		require.ElementsMatch(t, m.recopied, r.recopied)
		live := r.live()
		r.must(func(f *schema.Follower) error {
			require.Empty(t, catalog.Diverged(f.Catalog(), live))
			require.Equal(t, live.Tables(), f.Catalog().Tables())
			return nil
		})
		r.finish()
	})
}

func TestMigrationsAreReconciled(t *testing.T) {
	eachMigration(t, func(t *testing.T, m migration) {
		r := newRig(t, m.setup).start()
		before := r.live()
		for _, sql := range m.statements {
			r.exec(sql)
		}
		var tables []uint32
		for _, c := range []catalog.Catalog{before, r.live()} {
			for _, o := range c {
				if o.Kind == catalog.KindTable {
					tables = append(tables, o.OID)
				}
			}
		}
		r.reconcile(tables...)
		r.settle()
		require.Empty(t, r.warnings.String())
		require.Empty(t, r.drift()) // not the dumps: a column that is made again goes last
	})
}
