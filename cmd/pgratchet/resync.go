package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet"
)

func (a *app) resyncCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resync",
		Short: "Copy some tables, or all, again",
		Long: `Resync copies tables again, definitions included, and returns once the stream has caught up.
Readers of the target see a table's old rows until the new ones are whole.`,
	}
	var o pgratchet.ResyncOptions
	cmd.Flags().StringArrayVar(&o.Tables, "table", nil, "copy the tables that match this pg_dump `pattern` (repeatable; default all, under a new slot)")
	rateLimitFlag(cmd, &o.RateLimit)
	return a.streamCommand(cmd, func(ctx context.Context) error {
		result, err := pgratchet.Resync(ctx, a.config, o)
		if err != nil {
			return err
		}
		return printResult(a, result, renderSync)
	})
}
