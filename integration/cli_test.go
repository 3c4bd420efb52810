package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

const cliSQL = `CREATE TABLE orders (id int PRIMARY KEY, note text); INSERT INTO orders SELECT generate_series(1, 100)`

// A cli runs the program as a user would, with the databases in its environment.
type cli struct {
	pgtest.Pair
	t   *testing.T
	env []string
}

func newCLI(t *testing.T, pair pgtest.Pair) cli {
	pair.Source.Exec(t, cliSQL)
	// Other tests' WAL counts as lag.
	return cli{pair, t, []string{"PGRATCHET_SOURCE=" + pair.Source.URL, "PGRATCHET_TARGET=" + pair.Target.URL, "PGRATCHET_MAX_LAG=100GB"}}
}

func (c cli) start(args ...string) *pgtest.Process { return binary.StartEnv(c.t, c.env, args...) }

// run requires an exit status, and a log that is JSON throughout.
func (c cli) run(status int, args ...string) pgtest.Result {
	c.t.Helper()
	result := c.start(args...).Wait(c.t).Require(c.t, status)
	for line := range strings.Lines(result.Stderr) {
		require.True(c.t, json.Valid([]byte(line)), "a line of the log is not JSON: %s", line)
	}
	return result
}

// fields requires one JSON document with these keys. Scripts depend on the
// names, so they are spelled out here and not taken from package report.
func (c cli) fields(document string, keys ...string) map[string]string {
	c.t.Helper()
	var raw map[string]json.RawMessage
	require.NoError(c.t, json.Unmarshal([]byte(document), &raw), document)
	values := map[string]string{}
	for _, key := range keys {
		require.Contains(c.t, raw, key)
		values[key] = strings.Trim(string(raw[key]), `"`)
	}
	return values
}

func (c cli) errorCode(result pgtest.Result) string {
	c.t.Helper()
	code := c.fields(c.fields(result.Stdout, "error")["error"], "code", "cause", "fix")["code"]
	require.Contains(c.t, result.Stderr, `"code":"`+code+`"`)
	return code
}

// answer runs a command with a line on its stdin.
func (c cli) answer(line, command string) pgtest.Result {
	return pgtest.StartProcess(c.t, "sh", c.env, "-c", `echo "$1" | "$0" "$2"`, binary.Path(c.t), line, command).Wait(c.t)
}

func TestCLIInWords(t *testing.T) {
	t.Parallel()
	c := newCLI(t, shared.Pair(t))
	require.Contains(t, c.run(0, "check").Stdout, "Ready to sync")
	require.Regexp(t, `^WARNING: The target has no stream`, c.run(0, "status").Stdout)
	require.Contains(t, c.run(0, "sync", "--until-caught-up").Stdout, "Copied 100 rows in 1 table.")
	require.Regexp(t, `^WARNING: No sync is running`, c.run(0, "status").Stdout)

	c.Target.Exec(t, "DELETE FROM orders WHERE id = 7")
	require.Regexp(t, `(?s)^Different.*orders.*1 missing.*--repair`, c.run(4, "verify").Stdout)
	require.Regexp(t, `^Equal after repair`, c.run(0, "verify", "--repair").Stdout)
	require.Contains(t, c.run(0, "resync", "--table", "orders").Stdout, "Copied 100 rows")

	require.Contains(t, c.run(2, "cutover").Stdout, "1. Fence")
	c.answer("no", "cutover").Require(t, 2)
	c.run(0, "cutover", "--abort")
	c.Source.Exec(t, "INSERT INTO orders VALUES (101)")
	require.Regexp(t, `(?s)Writes paused for .*pgratchet drop`, c.answer("yes", "cutover").Require(t, 0).Stdout)
	c.RequireSameRows(t)

	c.run(2, "drop")
	require.Error(t, c.Source.Try("INSERT INTO orders VALUES (102)"))
	require.Contains(t, c.answer("y", "drop").Require(t, 0).Stdout, "fence is lifted")
	c.Source.Exec(t, "INSERT INTO orders VALUES (102)")
	require.Contains(t, c.run(0, "drop", "--yes").Stdout, "no stream")
}

func TestCLIInJSON(t *testing.T) {
	t.Parallel()
	c := newCLI(t, shared.Pair(t))
	c.env = append(c.env, "PGRATCHET_JSON=true", "PGRATCHET_NAME=eu", "PGRATCHET_FILTER=orders: id > 40")
	require.Equal(t, "stream_missing", c.errorCode(c.run(3, "cutover", "--yes")))
	require.Equal(t, "usage", c.errorCode(c.run(2, "sync", "--max-connections", "1")))
	require.Equal(t, "true", c.fields(c.run(0, "check").Stdout, "ok", "findings")["ok"])
	require.Equal(t, map[string]string{"name": "eu", "rows_copied": "60"}, c.fields(c.run(0, "sync", "--until-caught-up").Stdout, "name", "rows_copied"))
	require.Equal(t, "false", c.fields(c.run(3, "check", "--name", "other").Stdout, "ok", "findings")["ok"], "the target holds rows")

	status := c.fields(c.run(0, "status").Stdout,
		"name", "phase", "applied_lsn", "system_id", "timeline", "lag_bytes", "lag_seconds", "tables", "last_error", "slot")
	require.Equal(t, "streaming", status["phase"])
	require.Equal(t, "false", c.fields(status["slot"], "active", "wal_status", "safe_wal_size", "max_slot_wal_keep_size")["active"])
	require.Equal(t, "true", c.fields(c.run(0, "verify").Stdout, "equal")["equal"])

	declined := c.run(2, "cutover")
	require.Equal(t, "not_confirmed", c.errorCode(declined))
	c.fields(c.fields(declined.Stdout, "plan")["plan"], "steps", "advice")
	require.Equal(t, "finished", c.fields(c.run(0, "cutover", "--yes").Stdout, "outcome", "pause_seconds")["outcome"])
	require.Equal(t, "true", c.fields(c.run(0, "drop", "--yes").Stdout, "fence_lifted")["fence_lifted"])
}

func TestCLIShowsNoPassword(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	c := newCLI(t, pgtest.StartPair(t, nil))
	for _, db := range []*pgtest.DB{c.Source, c.Target} {
		db.Exec(t, fmt.Sprintf("CREATE ROLE %[1]s; CREATE ROLE admin SUPERUSER LOGIN PASSWORD '%[2]s' IN ROLE %[1]s", pgtest.PasswordGroup, password))
	}
	try := func(given string, status int, args ...string) {
		t.Helper()
		result := c.run(status, append(args, "--source", c.Source.URLAs("admin", given), "--target", c.Target.URLAs("admin", given),
			"--log-level", "debug", "--give-up-after", "100ms")...)
		require.NotContains(t, result.Stdout+result.Stderr, password)
	}
	try(password+"-wrong", 3, "check")
	try(password+"-wrong", 3, "sync")
	for _, args := range [][]string{{"check"}, {"sync", "--until-caught-up"}, {"status"}, {"verify"}, {"cutover", "--yes", "--reverse"}} {
		try(password, 0, args...)
	}
	c.Source.Cluster.Stop(t)
	try(password, 0, "status", "--json")
	c.Target.Cluster.Stop(t)
	try(password, 1, "status")
	try(password, 1, "sync", "--until-caught-up", "--json")
}

// A listener is the address of a sync's --listen.
type listener string

func (c cli) startListening() (*pgtest.Process, listener) {
	p := c.start("sync", "--listen", "127.0.0.1:0")
	p.AwaitLog(c.t, "serving health")
	return p, listener(regexp.MustCompile(`"address":"([^"]+)"`).FindStringSubmatch(p.Stderr())[1])
}

func (l listener) await(t *testing.T, path string, code int, text string) {
	t.Helper()
	pgtest.Eventually(t, func() error {
		response, err := http.Get("http://" + string(l) + path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err == nil && (response.StatusCode != code || !strings.Contains(string(body), text)) {
			err = fmt.Errorf("%s: want %d and %q, got %d and %s", path, code, text, response.StatusCode, body)
		}
		return err
	})
}

func TestCLIListens(t *testing.T) {
	t.Parallel()
	c := newCLI(t, pgtest.StartPair(t, nil))
	first, active := c.startListening()
	active.await(t, "/status", http.StatusOK, `"phase":"streaming"`)
	active.await(t, "/readyz", http.StatusOK, "ready")
	active.await(t, "/", http.StatusOK, "WAL budget")
	c.Source.Exec(t, "UPDATE orders SET note = 'new' WHERE id <= 5")
	active.await(t, "/metrics", http.StatusOK, "\npgratchet_changes_total 5\n")
	active.await(t, "/metrics", http.StatusOK, "\npgratchet_lag_seconds 0\n")

	for _, db := range []*pgtest.DB{c.Target, c.Source} {
		db.Cluster.Crash(t)
		active.await(t, "/readyz", http.StatusServiceUnavailable, "")
		active.await(t, "/healthz", http.StatusOK, "ok")
		db.Cluster.Start(t)
		active.await(t, "/readyz", http.StatusOK, "ready")
	}

	second, standby := c.startListening()
	standby.await(t, "/metrics", http.StatusOK, "\npgratchet_standby 1\n")
	standby.await(t, "/readyz", http.StatusOK, "ready")
	first.Signal(t, syscall.SIGTERM)
	require.Contains(t, first.Wait(t).Require(t, 0).Stdout, "Applied 5 changes")
	standby.await(t, "/metrics", http.StatusOK, "\npgratchet_active 1\n")
	second.Signal(t, syscall.SIGINT)
	second.Wait(t).Require(t, 0)
}

func TestCLISignalBeforeCatchingUp(t *testing.T) {
	t.Parallel()
	c := newCLI(t, shared.Pair(t))
	unreachable := c.Source.Cluster.Proxy(t)
	unreachable.Refuse()
	for status, flag := range []string{"--until-caught-up=false", "--until-caught-up"} {
		p := c.start("sync", flag, "--json", "--source", c.Source.URLAt(unreachable.Addr()))
		p.AwaitLog(t, `"warn"`)
		p.Signal(t, syscall.SIGTERM)
		if result := p.Wait(t).Require(t, status); status != 0 {
			require.Equal(t, "interrupted", c.errorCode(result))
		}
	}
}

func TestCLIVersionAndCompletion(t *testing.T) {
	t.Parallel()
	require.Regexp(t, `^pgratchet \S+\n$`, binary.Run(t, "--version").Require(t, 0).Stdout)
	require.Contains(t, binary.Run(t, "completion", "bash").Require(t, 0).Stdout, "__start_pgratchet")
	require.Regexp(t, `^source\ntarget\n`, binary.Run(t, "__complete", "drop", "--only", "").Require(t, 0).Stdout)
}

// startDemo runs the demo in a directory that must be empty again when the test ends.
func startDemo(t *testing.T) *pgtest.Process {
	dir, err := os.MkdirTemp("", "pgratchet-demo-") // not t.TempDir, which the servers' user cannot enter
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o755))
	t.Cleanup(func() { require.NoError(t, os.Remove(dir)) })
	return binary.StartEnv(t, []string{"TMPDIR=" + dir, "PGRATCHET_NAME=not a name", "PGRATCHET_TABLE=nothing"}, "demo")
}

func TestDemo(t *testing.T) {
	t.Parallel()
	require.Regexp(t, `(?s)kill -9.*Equal.*Writes paused.*Both sides are identical.*Done in`, startDemo(t).Wait(t).Require(t, 0).Stdout)
}

func TestInterruptedDemoLeavesNothing(t *testing.T) {
	t.Parallel()
	demo := startDemo(t)
	pgtest.Eventually(t, func() error {
		if !demo.Exited() && !strings.Contains(demo.Stdout(), "$ pgratchet sync") {
			return fmt.Errorf("no sync yet:\n%s", demo.Stdout())
		}
		return nil
	})
	demo.Signal(t, syscall.SIGINT)
	require.Contains(t, demo.Wait(t).Require(t, 1).Stderr, "interrupted")
}
