package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/report"
)

func (a *app) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Compare both sides, under live writes",
		Long: `Verify compares the rows and the schema of both sides at one point in the source's history,
while the application writes. It exits 4 if a difference remains.`,
	}
	var o pgratchet.VerifyOptions
	cmd.Flags().BoolVar(&o.Repair, "repair", false, "mend the rows that differ on the target")
	return a.streamCommand(cmd, func(ctx context.Context) error {
		result, err := pgratchet.Verify(ctx, a.config, o)
		if err != nil {
			return err
		}
		if err := printResult(a, result, renderVerify); err != nil || result.Equal {
			return err
		}
		return resultError{exitDifferent}
	})
}

func renderVerify(t *text, result report.Verify) {
	verdict := "Different"
	if result.Equal {
		verdict = either(len(result.Tables) > 0, "Equal after repair", "Equal")
	}
	t.line("%s: compared %s in %s%s.", verdict, count(result.RowsCompared, "row"), count(result.TablesCompared, "table"),
		either(result.LSN != 0, " at "+result.LSN.String(), ""))

	for _, table := range result.Tables {
		t.gap()
		t.line("%s: %d missing, %d extra, %d changed on the target%s", table.Table, table.Missing, table.Extra, table.Changed,
			either(table.Repaired, "; repaired", ""))
		for _, row := range table.Rows {
			t.line("  %-8s %s", row.Kind, row.Key)
		}
		if more := table.Missing + table.Extra + table.Changed - int64(len(table.Rows)); more > 0 {
			t.line("  and %d more", more)
		}
	}
	t.list("The schemas differ", differences(result.Schema))
	t.list("Also different", result.Other)

	if slices.ContainsFunc(result.Tables, func(table report.TableDifference) bool { return !table.Repaired }) {
		t.gap()
		t.line("Fix: pgratchet verify --repair mends rows; pgratchet resync --table copies a table again.")
	}
}
