package integration

import (
	"encoding/json"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/report"
)

func itemRig(t *testing.T) rig {
	t.Helper()
	r := sharedRig(t)
	r.Source.Exec(t, "CREATE TABLE item (id int PRIMARY KEY, name text); INSERT INTO item VALUES (7, 'seven'), (8, 'eight')")
	r.catchUp()
	return r
}

// commitLSN returns the transaction that a conflict offers to skip.
func commitLSN(t *testing.T, conflict refusal) string {
	t.Helper()
	match := regexp.MustCompile(`--skip-lsn (\w+/\w+)`).FindStringSubmatch(conflict.Fix)
	require.NotNil(t, match, conflict.Fix)
	require.Contains(t, conflict.Cause, match[1])
	return match[1]
}

func (r rig) status() (status report.Status) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.start("status").Wait(r.t).Stdout), &status))
	return status
}

func TestConflictStopsTheStreamUntilMended(t *testing.T) {
	t.Parallel()
	const lose, restore = "DELETE FROM item WHERE id = 7", "INSERT INTO item VALUES (7, 'seven')"
	for _, c := range []struct{ name, damage, change, code, key, mend string }{
		{"update of a missing row", lose, "UPDATE item SET name = 'private'", "row_missing", "(id)=(7)", restore},
		{"delete of a missing row", lose, "DELETE FROM item", "row_missing", "(id)=(7)", restore},
		{"duplicate", "INSERT INTO item VALUES (9)", "INSERT INTO item VALUES (9, 'private')", "row_duplicate", "(id)=(9)", "DELETE FROM item WHERE id = 9"},
		{"value too long", "ALTER TABLE item ALTER name TYPE varchar(5)", "UPDATE item SET name = 'private' WHERE id = 8",
			"row_rejected", "(id)=(8)", "ALTER TABLE item ALTER name TYPE text"},
		{"at the end of a transaction larger than a batch", lose,
			"INSERT INTO item SELECT i, repeat('x', 1500) FROM generate_series(10, 25000) i; DELETE FROM item WHERE id = 7", "row_missing", "(id)=(7)", restore},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := itemRig(t)
			r.Target.Exec(t, c.damage)
			r.write()
			r.write()
			r.Source.Exec(t, rigWrite+";"+c.change)
			r.write()

			conflict := r.refused(r.start("sync"), c.code)
			require.Contains(t, conflict.Cause, "item")
			require.Contains(t, conflict.Cause, c.key)
			require.NotContains(t, conflict.Cause, "private")
			require.Equal(t, 3, r.applied(), "all before the conflict, and nothing of it")
			require.Equal(t, commitLSN(t, conflict), commitLSN(t, r.refuses(c.code)))
			require.Equal(t, c.code, r.status().LastError.Code)

			r.Target.Exec(t, c.mend)
			r.catchUp()
			require.Nil(t, r.status().LastError)
		})
	}
}

// Tables are written one after another, so the later conflict is met first.
func TestEarliestConflictOfABacklogIsReported(t *testing.T) {
	t.Parallel()
	r := itemRig(t)
	r.Source.Exec(t, "CREATE TABLE other (id int PRIMARY KEY)")
	r.catchUp()
	r.Target.Exec(t, "DELETE FROM item WHERE id = 7; INSERT INTO other VALUES (1)")
	r.Source.Exec(t, `DO $$ BEGIN FOR i IN 1..1200 LOOP
		UPDATE item SET name = i WHERE id = 8; `+rigWrite+`;
		IF i = 1100 THEN INSERT INTO other VALUES (1); END IF;
		IF i = 1101 THEN DELETE FROM item WHERE id = 7; END IF;
		COMMIT; END LOOP; END $$`)
	r.refused(r.start("sync"), "row_duplicate")
	require.Equal(t, 1100, r.applied())
}

func TestSkipLSNSkipsOneTransaction(t *testing.T) {
	t.Parallel()
	r := itemRig(t)
	r.Target.Exec(t, "DELETE FROM item")
	r.Source.Exec(t, "INSERT INTO item VALUES (1); DELETE FROM item WHERE id = 7")
	r.write()
	r.Source.Exec(t, "INSERT INTO item VALUES (2); DELETE FROM item WHERE id = 8")
	r.Source.Exec(t, "INSERT INTO item VALUES (3)")
	r.write()

	first := commitLSN(t, r.refuses("row_missing"))
	require.Equal(t, first, commitLSN(t, r.with("--skip-lsn", "0/1").refuses("row_missing")))
	second := commitLSN(t, r.refused(r.start("sync", "--skip-lsn", first), "row_missing"))
	require.Equal(t, 2, r.applied())
	r.start("sync", "--until-caught-up", "--skip-lsn", second).Wait(t).Require(t, 0)
	require.Equal(t, 3, r.applied())

	skipped := r.status().Skipped
	require.Len(t, skipped, 2)
	require.Equal(t, []string{first, second}, []string{skipped[0].String(), skipped[1].String()})
	require.Equal(t, []int{3}, pgtest.Column[int](t, r.Target, "SELECT id FROM item"))
}

func TestResyncOfATableEndsItsConflict(t *testing.T) {
	t.Parallel()
	r := itemRig(t)
	r.Target.Exec(t, "DELETE FROM item")
	r.Source.Exec(t, rigWrite+"; UPDATE item SET name = 'new'")
	require.Contains(t, r.refuses("row_missing").Fix, "resync --table")
	r.start("resync", "--table", "item").Wait(t).Require(t, 0)
	r.RequireSameRows(t)
}
