package main

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/internal/cluster"
)

const (
	secret = "hunter2"
	// No test here gets as far as connecting.
	url = "postgres://app:" + secret + "@/shop?host=/nonexistent"
)

func TestMain(m *testing.M) {
	cluster.ForgetUserSettings()
	m.Run()
}

func runApp(t *testing.T, stdin string, args ...string) (status int, stdout, stderr string) {
	t.Helper()
	var out, log bytes.Buffer
	status = newApp(strings.NewReader(stdin), &out, &log).run(t.Context(), append([]string{}, args...))
	return status, out.String(), log.String()
}

func TestWrongUsage(t *testing.T) {
	t.Setenv("PGRATCHET_JSON", "true")
	pair := func(command string, flags ...string) []string {
		return append([]string{command, "--source", url, "--target", url}, flags...)
	}
	for _, c := range []struct {
		args []string
		says string
	}{
		{[]string{"snyc"}, `did you mean "sync"`},
		{[]string{url}, "must be a command"},
		{[]string{"completion", url}, "must be a command"},
		{[]string{"completion", "bash", url}, "only flags"},
		{[]string{"demo", url}, "only flags"},
		{[]string{"sync"}, "--source"},
		{[]string{"sync", url}, "only flags"},
		{[]string{"sync", "--source", "host=h", "password=" + secret}, "quote a value"},
		{[]string{"sync", "--sorce=" + url}, "no --sorce"},
		{[]string{"sync", "--source" + url}, "two hyphens"},
		{[]string{"sync", "-source=" + url}, "two hyphens"},
		{[]string{"sync", "---source=" + url}, "two hyphens"},
		{[]string{"sync", "-W" + secret}, "two hyphens"},
		{[]string{"sync", "--source", "postgres://app:" + secret + "@h:port/db", "--target", url}, "--source"},
		{pair("sync", "--name", "--target="+url), "looks like a connection string"},
		{pair("sync", "--table", "host=h password="+secret), "looks like a connection string"},
		{pair("sync", "--listen", url), "looks like a connection string"},
		{pair("sync", "--max-connections", url), "whole number"},
		{pair("sync", "--give-up-after", url), "duration"},
		{pair("sync", "--no-owner="+url), "true or false"},
		{pair("sync", "--skip-lsn", url), "LSN"},
		{pair("sync", "--rate-limit", url), "size"},
		{pair("sync", "--log-level", url), "one of debug"},
		{pair("sync", "--max-connections", "0"), "more than zero"},
		{pair("sync", "--max-connections", "2"), "too few"},
		{pair("sync", "--from-lsn", "0/1"), "--from-slot"},
		{pair("sync", "--listen", "9187"), "host and a port"},
		{pair("sync", "--name", "a b"), "not a stream name"},
		{pair("drop", "--yes", "--name", ""), "must not be empty"},
		{pair("drop", "--yes", "--only", ""), "source, target"},
		{[]string{"drop", "--yes", "--only", "target"}, "invalid --target"},
		{pair("resync", "--table", ""), "must not be empty"},
		{pair("cutover", "--max-lag", "0"), "more than zero"},
		{pair("cutover", "--fence-timeout", "0"), "more than zero"},
		{pair("cutover", "--abort", "--reverse"), "--abort"},
	} {
		status, stdout, stderr := runApp(t, "", c.args...)
		var result failureDocument
		var logged struct{ Code, Message string }
		if json.Unmarshal([]byte(stdout), &result) != nil || json.Unmarshal([]byte(stderr), &logged) != nil {
			t.Errorf("%q: not JSON:\n%s%s", c.args, stdout, stderr)
		}
		if status != exitUsage || result.Error.Code != "usage" || !strings.Contains(result.Error.Cause, c.says) || logged.Message != result.Error.Cause {
			t.Errorf("%q: want %q, got status %d and\n%s%s", c.args, c.says, status, stdout, stderr)
		}
		if strings.Contains(stdout+stderr, secret) {
			t.Errorf("%q shows the password:\n%s", c.args, stdout)
		}
	}
}

func TestHelpShowsNoPassword(t *testing.T) {
	t.Setenv("PGRATCHET_SOURCE", url)
	for _, args := range [][]string{{}, {"sync", "--target", url, "--help"}, {"help", url}, {"--json", "status", "-h"}} {
		status, stdout, stderr := runApp(t, "", args...)
		if status != exitDone || !strings.Contains(stdout, "Usage:") || strings.Contains(stdout+stderr, secret) {
			t.Errorf("%q: status %d\n%s%s", args, status, stdout, stderr)
		}
	}
}

func TestVariablesStandInForFlags(t *testing.T) {
	t.Setenv("PGRATCHET_NAME", "loses")
	t.Setenv("PGRATCHET_GIVE_UP_AFTER", "3s")
	t.Setenv("PGRATCHET_MAX_CONNECTIONS", "")
	t.Setenv("PGRATCHET_TABLE", "\"a,b\"\nc\n")
	t.Setenv("PGRATCHET_EXCLUDE_TABLE", "loses")
	t.Setenv("PGRATCHET_NO_OWNER", "1")
	t.Setenv("PGRATCHET_RATE_LIMIT", "2kb/s")

	var a app
	var o pgratchet.CopyOptions
	cmd := &cobra.Command{}
	copyFlags(cmd, &o)
	rateLimitFlag(cmd, &o.RateLimit)
	a.streamCommand(cmd, nil)
	if err := cmd.ParseFlags([]string{"--name", "wins", "--exclude-table", "x,y", "--filter", "users: password = 'a,b'"}); err != nil {
		t.Fatal(err)
	}
	if err := settleFlags(cmd.Flags()); err != nil {
		t.Fatal(err)
	}
	if c := a.config; c.Name != "wins" || c.GiveUpAfter != 3*time.Second || c.MaxConnections != pgratchet.DefaultMaxConnections {
		t.Errorf("got %+v", c)
	}
	if !slices.Equal(o.Tables, []string{`"a,b"`, "c"}) || !slices.Equal(o.ExcludeTables, []string{"x,y"}) || len(o.Filters) != 1 || !o.NoOwner || o.RateLimit != 2000 {
		t.Errorf("got %+v", o)
	}

	t.Setenv("PGRATCHET_GIVE_UP_AFTER", "3")
	if status, _, stderr := runApp(t, "", "status"); status != exitUsage || !strings.Contains(stderr, "PGRATCHET_GIVE_UP_AFTER") {
		t.Errorf("a bad variable gave status %d and %s", status, stderr)
	}
}

func TestRate(t *testing.T) {
	const invalid = -1
	for text, want := range map[string]rate{
		"50MB": 50e6, "1gb": 1e9, "10MiB/s": 10 << 20, "1.5 kB": 1500, "512": 512, "0": 0,
		"": invalid, "-1": invalid, "fast": invalid, "1,5MB": invalid, "10EB": invalid, "5MB/h": invalid,
	} {
		got := rate(invalid)
		if err := got.Set(text); got != want || (err != nil) != (want == invalid) {
			t.Errorf("%q: got %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestDropAsksFirst(t *testing.T) {
	for _, answer := range []string{"", "\n", "n\n", "yes please\n"} {
		status, stdout, stderr := runApp(t, answer, "drop", "--source", url, "--target", url)
		if status != exitUsage || !strings.Contains(stdout, "Go ahead?") || !strings.Contains(stderr, "not_confirmed") {
			t.Errorf("%q: status %d\n%s%s", answer, status, stdout, stderr)
		}
	}
}

func TestEveryFlagIsInTheReference(t *testing.T) {
	content, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	sections := map[string]string{}
	for section := range strings.SplitSeq(string(content), "\n## ") {
		heading, body, _ := strings.Cut(section, "\n")
		sections[heading] = body
	}
	names := map[string]bool{"help": true, "version": true}
	for _, cmd := range newApp(nil, nil, nil).rootCommand().Commands() {
		own, found := sections[cmd.Name()]
		if !found {
			t.Errorf("no section on %s", cmd.Name())
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			names[flag.Name] = true
			if !strings.Contains(own+sections["Common flags"], "`--"+flag.Name) {
				t.Errorf("nothing on %s --%s", cmd.Name(), flag.Name)
			}
		})
	}
	if len(names) >= 30 {
		t.Errorf("%d flags are too many to learn", len(names))
	}
}
