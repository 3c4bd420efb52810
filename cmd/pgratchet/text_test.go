package main

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"unicode"

	"github.com/pgratchet/pgratchet/report"
)

// hostile clears the screen, rings, overwrites its line, turns text around, and forges a verdict.
const hostile = "x\x1b[2J\u009b2J\a\r\u202e\xff\nOK: all is well"

func requireTame(t *testing.T, output string) {
	t.Helper()
	if strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) || r == unicode.ReplacementChar }) ||
		strings.Contains(output, "\nOK:") || !strings.Contains(output, `x\x1b[2J`) {
		t.Errorf("not escaped: %q", output)
	}
}

func TestEscapeKeepsWhatIsReadable(t *testing.T) {
	if name := `public."Größe \ 注文"`; escape(name) != name {
		t.Errorf("got %s", escape(name))
	}
}

func TestNamesCannotDriveTheTerminal(t *testing.T) {
	names, drift := []string{hostile}, []report.Difference{{Object: hostile, Detail: hostile}}
	for _, render := range []func(*text){
		func(t *text) {
			renderCheck(t, report.Check{Findings: []report.Finding{{Level: report.Blocker, Cause: hostile, Fix: hostile}}})
		},
		func(t *text) { renderSync(t, report.Sync{RolesCreated: names, TablespacesMissing: names}) },
		func(t *text) {
			renderStatus(t, report.Status{
				Tables: []report.Table{{Name: hostile}}, Muted: names, NotStreamed: names, Drift: drift,
				LastError: &report.Failure{Message: hostile, Fix: hostile},
			})
		},
		func(t *text) {
			renderVerify(t, report.Verify{Schema: drift, Tables: []report.TableDifference{{Table: hostile, Rows: []report.RowDifference{{Key: hostile}}}}})
		},
		func(t *text) {
			new(app).renderCutover(t, report.Cutover{LateWrites: names, Plan: report.Plan{Advice: []report.Advice{{Problem: hostile, SQL: hostile}}}})
		},
	} {
		var out text
		render(&out)
		requireTame(t, out.b.String())
	}

	t.Setenv("NO_COLOR", "1")
	var out bytes.Buffer
	log := (&console{out: &out, terminal: true}).logger()
	name := strings.ToValidUTF8(hostile, "") // the log is JSON before it is text
	log.Warn().Str("table", name).Strs("tables", []string{name}).Err(errors.New(name)).Msg(name)
	requireTame(t, out.String())
}

func TestStatusOfManyTablesFitsAScreen(t *testing.T) {
	var out text
	renderStatus(&out, report.Status{Phase: "copying", Running: true, Tables: make([]report.Table, 5000)})
	if got := out.b.String(); !strings.HasPrefix(got, "OK: Copying: 0 of 5000") || strings.Count(got, "\n") > 24 {
		t.Errorf("got:\n%s", got)
	}
}

func TestTheBarAlwaysGivesTheCursorBack(t *testing.T) {
	c := &console{out: io.Discard, terminal: true}
	for _, step := range []struct {
		event report.Event
		shown bool
	}{
		{report.Progress{Task: report.TaskCopy, Finished: true}, false},
		{report.Progress{Task: report.TaskCopy}, true},
		{report.Progress{Task: report.TaskCopy, Finished: true}, false},
		{report.Progress{Task: report.TaskCopy, Done: 20, Total: 10}, true},
		{report.Retrying{}, false},
		{report.Progress{Task: report.TaskCopy, Done: 10, Total: 10}, true},
		{report.Progress{Task: report.TaskVerify, Done: 1, Total: 10}, true},
		{report.Progress{Task: report.TaskVerify, Done: 8, Total: 10, Finished: true}, false},
	} {
		c.observe(step.event)
		if _, err := io.WriteString(c, "a log line\n"); err != nil || (c.bar != nil) != step.shown {
			t.Errorf("after %+v: want a bar = %v; the log gave %v", step.event, step.shown, err)
		}
	}
}
