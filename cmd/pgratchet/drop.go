package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/report"
)

func (a *app) dropCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drop",
		Short: "Remove a stream from both sides, and keep the data",
		Long: `Drop removes a stream's slot, publication, helper objects and stored position, restores replica
identities, and lifts its fence if there is one. The data stays. It asks first.`,
	}
	var o pgratchet.DropOptions
	yes := cmd.Flags().Bool("yes", false, "do not ask")
	choiceFlag(cmd, &o.Only, "only", "", "clean this side alone, when the other is gone for good", "source", "target")
	return a.streamCommand(cmd, func(ctx context.Context) error {
		if plan := dropPlan(o); !*yes && !a.confirm(ctx, plan) {
			return declinedError{&plan}
		}
		result, err := pgratchet.Drop(ctx, a.config, o)
		if err != nil {
			return err
		}
		return printResult(a, result, func(t *text, result report.Drop) { renderDrop(t, result, o) })
	})
}

func dropPlan(o pgratchet.DropOptions) report.Plan {
	plan := report.Plan{Advice: []report.Advice{}}
	if o.Only != "target" {
		plan.Steps = append(plan.Steps,
			"Remove the slot, the publication and the helper objects from the source, and restore its replica identities.",
			"Lift the fence, if a cutover left one: the old primary then takes writes again.")
	}
	if o.Only != "source" {
		plan.Steps = append(plan.Steps, "Remove the stored position from the target.")
	}
	if o.Only == "" {
		plan.Steps = append(plan.Steps, "But if an opposite stream runs into the source, keep that and the fence.")
	}
	plan.Steps = append(plan.Steps, "Keep the data. The stream cannot be resumed.")
	return plan
}

func renderDrop(t *text, result report.Drop, o pgratchet.DropOptions) {
	if result.ID == "" {
		t.line("There is no stream %q to drop.", result.Name)
	} else {
		t.line("Dropped stream %q from %s. The data stays.", result.Name, either(o.Only == "", "both sides", "the "+o.Only))
	}
	if result.FenceLifted {
		t.line("Its fence is lifted: the old primary takes writes again.")
	}
	if result.OppositeKept {
		t.line("The opposite stream stays as the way back, and the old primary stays fenced.")
		t.line("To give that up, run pgratchet drop with --source and --target swapped.")
	}
	if result.Unfinished {
		t.line("A copy had not finished: its tables on the target may be out of date, or lack rows and indexes.")
		t.line("Start again only in an empty database.")
	}
}
