package health

import (
	"strings"
	"testing"

	"github.com/pgratchet/pgratchet/report"
)

func TestJudge(t *testing.T) {
	conflict := &report.Failure{Code: "conflict", Message: "a row is missing", Fix: "pgratchet verify --repair"}
	for name, c := range map[string]struct {
		change func(*report.Status)
		level  Level
		says   string
	}{
		"caught up":          {func(*report.Status) {}, Healthy, "caught up"},
		"a little behind":    {func(s *report.Status) { s.LagSeconds = new(7.2) }, Healthy, "7s behind"},
		"far behind":         {func(s *report.Status) { s.LagSeconds = new(90.0) }, Attention, "1m30s behind"},
		"behind in the copy": {func(s *report.Status) { s.Phase, s.LagSeconds = "copying", new(900.0) }, Healthy, "1 of 1 tables"},
		"no slot yet":        {func(s *report.Status) { s.Phase, s.Slot.WALStatus = "preparing", "missing" }, Healthy, "Preparing"},
		"a table again":      {func(s *report.Status) { s.Tables[0].State = "rebuilding" }, Healthy, "again"},
		"drift":              {func(s *report.Status) { s.Drift = []report.Difference{{}} }, Attention, "schemas differ"},
		"budget":             {func(s *report.Status) { s.Slot.SafeWALSize = new(int64(1 << 20)) }, Attention, "1.0 MiB more"},
		"slot lost":          {func(s *report.Status) { s.Slot.WALStatus = "lost" }, Failing, "pgratchet resync"},
		"not running":        {func(s *report.Status) { s.Running = false }, Attention, "pgratchet sync"},
		"refused":            {func(s *report.Status) { s.Running, s.LastError = false, conflict }, Failing, conflict.Fix},
		"an old error":       {func(s *report.Status) { s.LastError = conflict }, Healthy, "caught up"},
		"source down":        {func(s *report.Status) { s.SourceError = "refused" }, Failing, "source cannot be reached"},
		"target down":        {func(s *report.Status) { s.TargetError = "refused" }, Failing, "target cannot be reached"},
		"absent":             {func(s *report.Status) { s.Phase = report.PhaseAbsent }, Attention, `no stream named "shop"`},
		"fenced":             {func(s *report.Status) { s.Phase = "cutting_over" }, Attention, "--abort"},
		"old source is gone": {func(s *report.Status) { s.Phase, s.SourceError = "finished", "refused" }, Healthy, "the primary"},
	} {
		status := streaming()
		c.change(&status)
		if v := Judge(status); v.Level != c.level || !strings.Contains(v.Summary+v.Action, c.says) || v.Level != Healthy && v.Action == "" {
			t.Errorf("%s: got %+v, want %s and %q", name, v, c.level, c.says)
		}
	}
}
