package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/internal/health"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// maxListed keeps the verdict on the screen when there are thousands of tables.
const maxListed = 10

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether a stream is healthy, and what to do",
		Long: `Status reports a stream's phase, position, lag, tables, WAL budget and last error, whether or not
sync runs. With one side down it shows what the other knows. It exits 0 whenever it could report.`,
	}
	return a.streamCommand(cmd, func(ctx context.Context) error {
		status, err := pgratchet.Status(ctx, a.config)
		if err != nil {
			return err
		}
		return printResult(a, status, renderStatus)
	})
}

func renderStatus(t *text, s report.Status) {
	verdict := health.Judge(s)
	t.paragraph(strings.ToUpper(string(verdict.Level))+": ", verdict.Summary)
	if verdict.Action != "" {
		t.paragraph("What to do: ", verdict.Action)
	}
	if s.Phase == report.PhaseAbsent {
		return
	}

	t.gap()
	fact := func(name, format string, args ...any) {
		t.paragraph(fmt.Sprintf("%-12s", name), fmt.Sprintf(format, args...))
	}
	fact("Stream", "%s", s.Name)
	if s.Phase != report.PhaseUnknown {
		fact("Phase", "%s (%s)", s.Phase, either(s.Running, "sync is running", "no sync is running"))
		fact("Position", "%s on timeline %d of system %s", s.AppliedLSN, s.Timeline, s.SystemID)
		fact("Lag", "%s", describeLag(s))
		fact("Tables", "%s, %d ready", count(len(s.Tables), "table"), len(s.Tables)-len(pendingTables(s)))
		fact("Schema", "%s", either(s.FollowsSchema, "changes are followed", "changes are not followed: make them on both sides"))
	}
	if slot := s.Slot; slot != nil {
		fact("Slot", "%s (%s, %s)", slot.Name, slot.WALStatus, either(slot.Active, "in use", "idle"))
		fact("WAL budget", "%s", describeBudget(*slot))
	}
	if e := s.LastError; e != nil {
		fact("Last error", "%s", strings.Join(strings.Fields(e.At.Local().Format(time.RFC3339)+" "+e.Code), " "))
		t.problem(fmt.Sprintf("%12s", ""), e.Message, e.Fix)
	}

	var skipped []string
	for _, lsn := range s.Skipped {
		skipped = append(skipped, lsn.String())
	}
	t.list("Tables that are not ready", abridge(pendingTables(s)))
	t.list("Schema differences that do not affect rows", abridge(differences(s.Drift)))
	t.list("Copied, and not streamed", abridge(s.NotStreamed))
	t.list("Off on the target until cutover", abridge(s.Muted))
	t.list("Transactions skipped on request", abridge(skipped))
}

func pendingTables(s report.Status) []string {
	var pending []string
	for _, table := range s.Tables {
		if position.TableState(table.State) != position.TableReady {
			pending = append(pending, fmt.Sprintf("%s (%s)", table.Name, table.State))
		}
	}
	return pending
}

func describeLag(s report.Status) string {
	var parts []string
	if s.LagSeconds != nil {
		parts = append(parts, time.Duration(*s.LagSeconds*float64(time.Second)).Round(time.Millisecond).String())
	}
	if s.LagBytes != nil {
		parts = append(parts, byteCount(*s.LagBytes)+" of WAL")
	}
	return either(len(parts) > 0, strings.Join(parts, ", "), "unknown")
}

func describeBudget(slot report.Slot) string {
	held := byteCount(slot.RetainedBytes) + " held"
	switch {
	case slot.MaxSlotWALKeepSize < 0:
		return held + ", with no limit (max_slot_wal_keep_size)"
	case slot.SafeWALSize == nil:
		return fmt.Sprintf("%s, with a limit of %s", held, byteCount(slot.MaxSlotWALKeepSize))
	}
	return fmt.Sprintf("%s; %s left of %s", held, byteCount(*slot.SafeWALSize), byteCount(slot.MaxSlotWALKeepSize))
}

func abridge(items []string) []string {
	if len(items) <= maxListed {
		return items
	}
	return append(items[:maxListed:maxListed], fmt.Sprintf("and %d more, which --json lists", len(items)-maxListed))
}
