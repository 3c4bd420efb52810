package health

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/report"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func streaming() report.Status {
	return report.Status{
		Name: "shop", Phase: "streaming", Running: true, AppliedLSN: 0x16B374D848, SystemID: "7412", Timeline: 1,
		LagBytes: new(int64(4096)), LagSeconds: new(0.25),
		Tables: []report.Table{{Name: "public.orders", State: "ready"}},
		Slot: &report.Slot{
			Name: "pgratchet_1", Active: true, WALStatus: "reserved",
			RetainedBytes: 1 << 20, SafeWALSize: new(int64(1 << 30)), MaxSlotWALKeepSize: 1 << 30,
		},
	}
}

func listen(t *testing.T, status func(context.Context) (report.Status, error)) *Server {
	t.Helper()
	s, err := Listen("127.0.0.1:0", status, zerolog.Nop())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func serve(t *testing.T, status report.Status, err error) *Server {
	t.Helper()
	return listen(t, func(context.Context) (report.Status, error) { return status, err })
}

type reply struct {
	code   int
	header http.Header
	body   string
}

func request(t *testing.T, s *Server, method, path string) reply {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, "http://"+s.Addr().String()+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply{response.StatusCode, response.Header, string(body)}
}

func get(t *testing.T, s *Server, path string) reply {
	t.Helper()
	return request(t, s, http.MethodGet, path)
}

func requireReady(t *testing.T, s *Server, want bool, when string) {
	t.Helper()
	r := get(t, s, "/readyz")
	if want && r.code != http.StatusOK || !want && (r.code != http.StatusServiceUnavailable || r.header.Get("Retry-After") == "") {
		t.Errorf("%s: want ready = %v, got %+v", when, want, r)
	}
	if r := get(t, s, "/healthz"); r.code != http.StatusOK {
		t.Errorf("%s: /healthz gave %d", when, r.code)
	}
}

func TestReadinessFollowsEvents(t *testing.T) {
	s := serve(t, streaming(), nil)
	requireReady(t, s, false, "at the start")
	for _, step := range []struct {
		event report.Event
		ready bool
	}{
		{report.Standby{}, true},
		{report.Active{}, true},
		{report.Retrying{Err: io.EOF}, false},
		{report.Breaker{State: "closed"}, false},
		{report.Standby{}, true},
		{report.Breaker{State: "open"}, false},
		{report.Active{}, false},
		{report.Breaker{State: "half-open"}, true},
	} {
		s.Observe(step.event)
		requireReady(t, s, step.ready, "after "+reflect.TypeOf(step.event).Name())
	}
}

func TestAnUnreachableSide(t *testing.T) {
	for name, c := range map[string]struct {
		status report.Status
		err    error
	}{
		"source": {status: report.Status{Phase: "streaming", SourceError: "refused"}},
		"target": {status: report.Status{Phase: report.PhaseUnknown, TargetError: "refused"}},
		"both":   {err: errors.New("refused")},
	} {
		s := serve(t, c.status, c.err)
		s.Observe(report.Active{})
		requireReady(t, s, false, name)
		if r := get(t, s, "/status"); (r.code == http.StatusOK) != (c.err == nil) || !strings.Contains(r.body, "refused") {
			t.Errorf("%s: /status gave %+v", name, r)
		}
		if metrics := get(t, s, "/metrics").body; strings.Contains(metrics, "pgratchet_lag") || !regexp.MustCompile(`pgratchet_reachable\S+ 0`).MatchString(metrics) {
			t.Errorf("%s: an unknown lag must be left out, and the side shown as down:\n%s", name, metrics)
		}
	}
}

func TestStatusIsServedAsItIs(t *testing.T) {
	var got report.Status
	if err := json.Unmarshal([]byte(get(t, serve(t, streaming(), nil), "/status").body), &got); err != nil || !reflect.DeepEqual(got, streaming()) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOnlyReads(t *testing.T) {
	s := serve(t, streaming(), nil)
	for _, path := range []string{"/", "/healthz", "/readyz", "/status", "/metrics"} {
		if r := request(t, s, http.MethodPost, path); r.code != http.StatusMethodNotAllowed {
			t.Errorf("POST %s gave %d", path, r.code)
		}
	}
	if r := get(t, s, "/debug/pprof/"); r.code != http.StatusNotFound {
		t.Errorf("an unknown path gave %d", r.code)
	}
	if policy := get(t, s, "/").header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the policy is %q", policy)
	}
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	path, err := exec.LookPath("promtool")
	if err != nil {
		path = "../../bin/promtool" // where scripts/need puts it
	}
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, out)
	}
}

func TestMetrics(t *testing.T) {
	s := serve(t, streaming(), nil)
	for _, event := range []report.Event{
		report.Retrying{Err: io.EOF}, report.Active{},
		report.Committed{Changes: 5}, report.Committed{}, report.Committed{Changes: 2},
		report.PoolWait{Side: "target", Wait: 1500 * time.Millisecond},
		report.Progress{Task: report.TaskCopy, Done: 10, Total: 40}, report.Progress{Task: report.TaskVerify, Done: 1, Total: 2},
	} {
		s.Observe(event)
	}
	metrics := get(t, s, "/metrics").body
	for _, sample := range []string{
		"lag_bytes 4096", "lag_seconds 0.25", "changes_total 7", "batches_total 2", "retries_total 1", "active 1", "standby 0",
		`breaker_state{state="closed"} 1`, `breaker_state{state="open"} 0`, `pool_wait_seconds_total{side="target"} 1.5`,
		`pool_waits_total{side="source"} 0`, "copy_done_bytes 10", "copy_total_bytes 40", `tables{state="ready"} 1`,
		`tables{state="copying"} 0`, `phase{phase="streaming"} 1`, "wal_retained_bytes 1.048576e+06", "slot_lost 0",
	} {
		if !strings.Contains(metrics, "\npgratchet_"+sample+"\n") {
			t.Errorf("no pgratchet_%s", sample)
		}
	}
	promtool(t, metrics, "check", "metrics")

	names := regexp.MustCompile(`pgratchet_\w+`)
	for _, name := range names.FindAllString(readFile(t, rulesFile), -1) {
		if !strings.Contains(metrics, "# TYPE "+name+" ") {
			t.Errorf("the alert rules use %s, which is not served", name)
		}
	}
	docs := readFile(t, "../../docs/monitoring.md")
	for _, name := range names.FindAllString(metrics, -1) {
		if !strings.Contains(docs, "`"+name) {
			t.Errorf("docs/monitoring.md lacks %s", name)
		}
	}
}

const rulesFile = "../../deploy/prometheus/alerts.yml"

func TestAlertRules(t *testing.T) {
	promtool(t, "", "check", "rules", "--lint-fatal", rulesFile)
	promtool(t, "", "test", "rules", "../../deploy/prometheus/alerts_test.yml")
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestRequestsShareAReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var readings atomic.Int32
		c := statusCache{read: func() (report.Status, error) {
			readings.Add(1)
			return report.Status{}, io.EOF // failures are shared too, or an outage would multiply the load
		}}
		for round := range int32(3) {
			var requests sync.WaitGroup
			for range 20 {
				requests.Go(func() { _, _ = c.get() })
			}
			requests.Wait()
			if got := readings.Load(); got != round+1 {
				t.Fatalf("%d readings after %d rounds", got, round+1)
			}
			time.Sleep(statusMaxAge)
		}
	})
}

func TestCloseEndsAReading(t *testing.T) {
	began := make(chan bool)
	var ended atomic.Bool
	s := listen(t, func(ctx context.Context) (report.Status, error) {
		_, bounded := ctx.Deadline()
		began <- bounded
		<-ctx.Done()
		ended.Store(true)
		return report.Status{}, ctx.Err()
	})
	go func() { _, _ = s.status.get() }()
	if !<-began {
		t.Error("the reading has no deadline")
	}
	if s.Close(); !ended.Load() {
		t.Error("Close returned during a reading")
	}
}

func TestBadAddress(t *testing.T) {
	taken := serve(t, streaming(), nil).Addr().String()
	for addr, wantUsage := range map[string]bool{"9187": true, "127.0.0.1": true, "127.0.0.1:99999": true, taken: false} {
		_, err := Listen(addr, nil, zerolog.Nop())
		if _, usage := errors.AsType[*fault.UsageError](err); err == nil || usage != wantUsage {
			t.Errorf("%s: got %v, want usage = %v", addr, err, wantUsage)
		}
	}
}
