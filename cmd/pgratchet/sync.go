package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/report"
)

func (a *app) syncCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sync",
		Short: "Copy the schema and the data, then stream changes",
		Long: `Sync copies the schema and the data if that is not done, then streams changes until it is
stopped. It waits out outages, and stands by while another sync drives the same stream.
SIGTERM or Ctrl-C finishes the batch in hand; even kill -9 loses nothing.`,
		Example: `  pgratchet sync --source postgres://app@old-host/shop --target postgres://app@new-host/shop
  pgratchet sync --exclude-table 'audit.*' --filter "orders: region = 'eu'" --listen 127.0.0.1:9187`,
	}
	var o pgratchet.SyncOptions
	flags := cmd.Flags()
	flags.BoolVar(&o.UntilCaughtUp, "until-caught-up", false, "exit once the target has all that the source had committed")
	flags.StringVar(&o.Listen, "listen", "", "serve a status page, probes and metrics on this `host:port`")
	copyFlags(cmd, &o.CopyOptions)
	rateLimitFlag(cmd, &o.RateLimit)
	startFlags(cmd, &o)
	flags.Var((*lsn)(&o.SkipLSN), "skip-lsn", "leave out the one transaction that commits here, as a conflict names it")
	choiceFlag(cmd, (*string)(&o.OnSlotLoss), "on-slot-loss", string(pgratchet.SlotLossRefuse), "what to do if the slot is lost",
		string(pgratchet.SlotLossRefuse), string(pgratchet.SlotLossResync))
	flags.DurationVar(&o.FailbackAfter, "failback-after", pgratchet.DefaultFailbackAfter, "how long a preferred host must be healthy before the stream returns to it")
	return a.streamCommand(cmd, func(ctx context.Context) error {
		result, err := pgratchet.Sync(ctx, a.config, o)
		if err != nil {
			return err
		}
		return printResult(a, result, renderSync)
	})
}

// startFlags adds the flags that start a stream without a copy.
func startFlags(cmd *cobra.Command, o *pgratchet.SyncOptions) {
	cmd.Flags().StringVar(&o.FromSlot, "from-slot", "", "start with no copy, from this existing `slot`, for a target seeded from a backup")
	cmd.Flags().Var((*lsn)(&o.FromLSN), "from-lsn", "with --from-slot: the target holds exactly the commits before this (default the slot's position)")
}

func renderSync(t *text, result report.Sync) {
	if result.TablesCopied > 0 {
		renderCopied(t, result)
	}
	if result.AppliedLSN == 0 {
		t.line("Stream %q has no position yet.", result.Name)
	} else {
		t.line("Applied %s. Stream %q is at %s.", count(result.Changes, "change"), result.Name, result.AppliedLSN)
	}
	renderSubstitutes(t, result)
}
