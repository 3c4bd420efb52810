package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/report"
)

func (a *app) cutoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cutover",
		Short: "Fence the source, drain the stream, and make the target the primary",
		Long: `Cutover stops writes on the source, drains the stream to its exact end, and makes the target
the primary. It prints its plan and asks first. It works whether or not sync runs.
If it is interrupted, run it again to finish, or undo it with --abort.`,
	}
	o := pgratchet.CutoverOptions{MaxLag: pgratchet.DefaultMaxLag}
	flags := cmd.Flags()
	yes := flags.Bool("yes", false, "do not ask")
	flags.BoolVar(&o.Reverse, "reverse", false, "set up the opposite stream, as a way back")
	flags.BoolVar(&o.Abort, "abort", false, "lift the fence of a cutover that has not finished")
	flags.DurationVar(&o.FenceTimeout, "fence-timeout", pgratchet.DefaultFenceTimeout, "how long to wait for the source's open transactions")
	flags.Var((*size)(&o.MaxLag), "max-lag", "refuse if the stream is further behind than this much WAL")
	return a.streamCommand(cmd, func(ctx context.Context) error {
		if !*yes && !o.Abort {
			o.Confirm = func(plan report.Plan) bool { return a.confirm(ctx, plan) }
		}
		result, err := pgratchet.Cutover(ctx, a.config, o)
		if err != nil {
			return err
		}
		if result.Outcome == report.Declined {
			return declinedError{&result.Plan}
		}
		return printResult(a, result, a.renderCutover)
	})
}

func (a *app) renderCutover(t *text, result report.Cutover) {
	if result.Outcome == report.Aborted {
		t.line("No cutover is under way now. The source takes writes, and the stream can go on.")
		return
	}
	t.line("The target is the primary, with every write up to %s. The source stays fenced.", result.FinalLSN)
	if result.PauseSeconds > 0 { // a rerun after the end has no pause to tell of
		t.line("Writes paused for %.3f s.", result.PauseSeconds)
	}
	t.list("Writes that got past the fence; all are on the target", result.LateWrites)
	t.advice(result.Advice)

	name := either(a.config.Name == pgratchet.DefaultName, "", " --name "+a.config.Name)
	t.gap()
	if result.Reversed {
		t.line("Next: point the application at the target, and keep the way back open with the sides swapped:")
		t.line("  pgratchet sync%s --source NEW_PRIMARY --target OLD_PRIMARY", name)
	} else {
		t.line("Next: point the application at the target. Once nothing writes to the source, lift its fence and clean up:")
		t.line("  pgratchet drop%s", name)
	}
}
