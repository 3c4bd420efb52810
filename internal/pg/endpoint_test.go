package pg_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
)

func hosts(t *testing.T, side pg.Side, conninfo string) []pg.Host {
	t.Helper()
	e, err := pg.ParseEndpoint(side, conninfo)
	require.NoError(t, err)
	return e.Hosts()
}

func connect(t *testing.T, side pg.Side, conninfo string) *pgx.Conn {
	t.Helper()
	conn, err := hosts(t, side, conninfo)[0].Connect(t.Context(), "test")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	return conn
}

func requireRefused(t *testing.T, code fault.Code, conninfo string) {
	t.Helper()
	h := hosts(t, pg.Source, conninfo)[0]
	_, err := h.Connect(t.Context(), "test")
	require.True(t, fault.Is(err, code), "%v", err)
	require.NotContains(t, err.Error(), "hunter2")
	_, err = h.ConnectReplication(t.Context(), "test", nil, nil)
	require.True(t, fault.Is(err, code), "%v", err)
}

func show(t *testing.T, conn *pgconn.PgConn, name string) string {
	t.Helper()
	results, err := conn.Exec(t.Context(), "SHOW "+name).ReadAll()
	require.NoError(t, err)
	return string(results[0].Rows[0][0])
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func program(t *testing.T, name string) string {
	t.Helper()
	install, err := cluster.Find(t.Context(), 18)
	require.NoError(t, err)
	return install.Path(name)
}

func TestHostsKeepTheirOrderAndTheirPasswords(t *testing.T) {
	t.Setenv("PGPASSFILE", writeFile(t, "127.0.0.1:1:*:u:first\n\\:\\:1:2:*:u:second\n"))
	for _, conninfo := range []string{
		"postgres://u@127.0.0.1:1,[::1]:2/d%20b?sslmode=prefer",
		"user=u host=127.0.0.1,::1 port=1,2 dbname = 'd b' sslmode=allow",
	} {
		list := hosts(t, pg.Source, conninfo)
		require.Equal(t, "[127.0.0.1:1 [::1]:2]", fmt.Sprint(list))
		require.Equal(t, "d b", list[1].Database())
		require.Subset(t, list[0].Command(t.Context(), "true").Environ(), []string{"PGHOST=127.0.0.1", "PGPORT=1", "PGPASSWORD=first"})
		require.Subset(t, list[1].Command(t.Context(), "true").Environ(), []string{"PGHOST=::1", "PGPORT=2", "PGPASSWORD=second"})
	}
}

func TestBadStringsHideThePassword(t *testing.T) {
	for _, conninfo := range []string{
		"postgres://u:hunter2@127.0.0.1:port/db",
		"postgres://u:hunter2%zz@127.0.0.1/db",
		"postgres://u:a@hunter2@127.0.0.1/db",
		"postgres://u:1/hunter2@127.0.0.1/db",
		"postgres://127.0.0.1/db?password=hunter2&sslmode=sometimes",
		"mysql://u:hunter2@127.0.0.1/db",
		"mysql://u:hunter2@127.0.0.1/db?ssl=true",
		"password=a hunter2 host=127.0.0.1",
		"password='hunter2",
	} {
		_, err := pg.ParseEndpoint(pg.Target, conninfo)
		var usage *fault.UsageError
		require.ErrorAs(t, err, &usage, conninfo)
		require.Equal(t, "--target", usage.Field)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestSessionsArePinned(t *testing.T) {
	settings := []struct{ name, hostile, pinned string }{
		{"search_path", "public, pg_catalog", "pg_catalog"},
		{"row_security", "on", "off"},
		{"client_encoding", "'LATIN1'", "UTF8"},
		{"TimeZone", "'Asia/Tokyo'", "UTC"},
		{"DateStyle", "'German'", "ISO, MDY"},
		{"IntervalStyle", "sql_standard", "postgres"},
		{"extra_float_digits", "0", "3"},
		{"bytea_output", "escape", "hex"},
		{"xmloption", "document", "content"},
		{"array_nulls", "off", "on"},
		{"standard_conforming_strings", "off", "on"},
		{"quote_all_identifiers", "on", "off"},
		{"default_transaction_isolation", "serializable", "read committed"},
		{"default_transaction_read_only", "on", "off"},
		{"exit_on_error", "on", "off"},
		{"client_min_messages", "error", "warning"},
		{"statement_timeout", "'1min'", "0"},
		{"idle_in_transaction_session_timeout", "'1min'", "0"},
		{"synchronous_commit", "off", "on"},
		{"application_name", "other", "pgratchet test"},
	}
	for _, version := range []int{13, 18} {
		c := pgtest.Start(t, pgtest.Options{Version: version})
		db := c.NewDB(t)
		script := []string{"CREATE FUNCTION pg_backend_pid() RETURNS int LANGUAGE sql AS 'SELECT 0'"}
		for _, s := range settings {
			script = append(script, fmt.Sprintf("ALTER DATABASE %s SET %s = %s", pg.Ident(db.Name), s.name, s.hostile))
		}
		db.Exec(t, strings.Join(script, ";"))

		replication, err := hosts(t, pg.Target, db.URL)[0].ConnectReplication(t.Context(), "test", nil, nil)
		require.NoError(t, err)
		for _, conn := range []*pgconn.PgConn{replication, connect(t, pg.Target, db.URL+"&keepalives=1").PgConn()} {
			for _, s := range settings {
				require.Equal(t, s.pinned, show(t, conn, s.name), s.name)
			}
		}
		require.NoError(t, replication.Close(t.Context()))
		require.Equal(t, "off", show(t, connect(t, pg.Source, db.URL).PgConn(), "synchronous_commit"))
		require.Equal(t, "remote_apply", show(t, connect(t, pg.Target, db.URL+"&synchronous_commit=remote_apply").PgConn(), "synchronous_commit"))

		ascii := connect(t, pg.Source, c.NewDB(t, "ENCODING SQL_ASCII").URL)
		require.NoError(t, pg.Exec(t.Context(), ascii, "CREATE TEMP TABLE t AS SELECT '\xff' AS v"))
		v, err := pg.Value[string](t.Context(), ascii, "SELECT v FROM t")
		require.NoError(t, err)
		require.Equal(t, "\xff", v)
	}
}

type countingSocket struct {
	net.Conn
	read *int
}

func (s countingSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	*s.read += n
	return n, err
}

func TestConnecting(t *testing.T) {
	c := pgtest.Start(t, pgtest.Options{})
	db := c.NewDB(t)
	db.Exec(t, `CREATE ROLE `+pgtest.PasswordGroup+`; CREATE ROLE app LOGIN PASSWORD 'it''s \ @:/' IN ROLE `+pgtest.PasswordGroup)
	_, port, _ := strings.Cut(c.Addr(), ":")

	t.Run("refusals", func(t *testing.T) {
		requireRefused(t, pg.CodeLoginFailed, db.URLAs("app", "hunter2"))
		requireRefused(t, pg.CodeLoginFailed, db.URLAs("nobody", "hunter2"))
		requireRefused(t, pg.CodeDatabaseMissing, c.DB("absent").URL)
		requireRefused(t, pg.CodeConnectionRejected, db.URL+"&no_such_option=1")
		requireRefused(t, pg.CodeTLSFailed, db.URL+"&sslmode=require")
	})

	t.Run("replication", func(t *testing.T) {
		var read int
		var warnings []string
		conn, err := hosts(t, pg.Source, db.URL)[0].ConnectReplication(t.Context(), "test",
			func(socket net.Conn) net.Conn { return countingSocket{socket, &read} },
			func(n *pgconn.Notice) { warnings = append(warnings, n.Message) })
		require.NoError(t, err)
		defer conn.Close(t.Context())
		require.NoError(t, conn.Exec(t.Context(), "IDENTIFY_SYSTEM").Close())
		require.NoError(t, conn.Exec(t.Context(), "DO $$ BEGIN RAISE INFO 'chat'; RAISE WARNING 'look'; END $$").Close())
		require.Equal(t, []string{"look"}, warnings)
		require.Positive(t, read)
	})

	t.Run("a child goes to its own host of a service", func(t *testing.T) {
		t.Setenv("PGSERVICEFILE", writeFile(t, fmt.Sprintf("[s]\nhost=127.0.0.1,127.0.0.1\nport=%s,%s\nuser=app\ndbname=%s\n",
			freePort(t), port, db.Name)))
		h := hosts(t, pg.Source, `service=s password='it\'s \\ @:/' work_mem='7 MB'`)[1]
		cmd := h.Command(t.Context(), program(t, "psql"), "-XAtc",
			"SELECT user, current_database(), current_setting('application_name'), current_setting('work_mem')")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Equal(t, "app|"+db.Name+"|pgratchet psql|7MB\n", string(out))
		require.Len(t, cmd.Args, 3)
		connect(t, pg.Source, db.URLAs("app", `it's \ @:/`))
	})

	t.Run("PgBouncer", func(t *testing.T) {
		url := db.URLAt(startPgBouncer(t, port))
		requireRefused(t, pg.CodePooler, url)

		// The pool has one server connection, so this is the one that we were given.
		next, err := pgconn.Connect(t.Context(), url)
		require.NoError(t, err)
		defer next.Close(t.Context())
		require.Equal(t, "on", show(t, next, "row_security"))
	})

	t.Run("a server that is down is no refusal", func(t *testing.T) {
		c.Stop(t)
		_, err := hosts(t, pg.Source, db.URL)[0].Connect(t.Context(), "test")
		var refusal *fault.Refusal
		require.ErrorContains(t, err, "source at "+c.Addr())
		require.NotErrorAs(t, err, &refusal)
	})
}

func freePort(t *testing.T) string {
	t.Helper()
	port, err := cluster.FreePort()
	require.NoError(t, err)
	return fmt.Sprint(port)
}

// startPgBouncer puts a transaction pooler before a server, and returns its address.
func startPgBouncer(t *testing.T, serverPort string) string {
	t.Helper()
	binary, err := exec.LookPath("pgbouncer")
	if err != nil {
		binary = "/usr/sbin/pgbouncer" // not in an ordinary user's PATH on Debian
	}
	port := freePort(t)
	args := []string{writeFile(t, fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 1
`, serverPort, port))}
	if os.Geteuid() == 0 {
		args = append([]string{"--user=nobody"}, args...)
	}
	cmd := exec.CommandContext(t.Context(), binary, args...)
	require.NoError(t, cmd.Start(), "this test needs PgBouncer")
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context kills it

	addr := "127.0.0.1:" + port
	pgtest.Eventually(t, func() error {
		socket, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
		if err != nil {
			return err
		}
		return socket.Close()
	})
	return addr
}
