package cutover_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cutover"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot/snapshottest"
	"github.com/pgratchet/pgratchet/report"
)

func TestFollowingTheAdviceLeavesNone(t *testing.T) {
	p := pgtest.StartPair(t, nil)
	source, target := snapshottest.Connect(t, pg.Source, p.Source.URL), snapshottest.Connect(t, pg.Target, p.Target.URL)
	advise := func() []report.Advice {
		advice, err := cutover.Advise(t.Context(), source, target)
		require.NoError(t, err)
		return advice
	}
	require.Empty(t, advise())

	p.Source.Exec(t, fmt.Sprintf(`
		CREATE ROLE staff; CREATE ROLE unrelated; GRANT pg_monitor TO staff;
		CREATE ROLE "The App" LOGIN BYPASSRLS PASSWORD 'hunter2' IN ROLE staff;
		GRANT CREATE ON DATABASE %[1]s TO staff;
		ALTER DATABASE %[1]s SET search_path = "$user", "a,""B", public;
		ALTER DATABASE %[1]s SET app.jwt_secret = 'hunter2';
		ALTER ROLE "The App" SET application_name = 'it''s=1';
		ALTER ROLE "The App" IN DATABASE %[1]s SET search_path = ''`, pg.Ident(p.Source.Name)))
	p.Target.Exec(t, `CREATE ROLE "The App"; ALTER ROLE "The App" SET application_name = 'other'; CREATE ROLE plain`)
	require.NoError(t, pg.Exec(t.Context(), source, "SET ROLE unrelated"))
	require.NoError(t, pg.Exec(t.Context(), target, "SET ROLE plain"))

	advice := advise()
	require.Len(t, advice, 10)
	require.NotRegexp(t, "hunter2|SCRAM|md5|unrelated", fmt.Sprint(advice))
	for _, a := range advice {
		p.Target.Exec(t, strings.Replace(a.SQL, "<the value on the source>", "'hunter2'", 1))
	}
	require.Empty(t, advise())
	const settings = `SELECT s FROM pg_db_role_setting, unnest(setconfig) s ORDER BY s COLLATE "C"`
	require.Equal(t, pgtest.Column[string](t, p.Source, settings), pgtest.Column[string](t, p.Target, settings))
}
