package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/report"
)

func (a *app) copyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy",
		Short: "Make one consistent copy, with no slot",
		Long: `Copy makes one consistent copy, and leaves nothing behind on either side.
It needs no slot, so the source may have wal_level = replica or be a standby.`,
	}
	var o pgratchet.CopyOptions
	copyFlags(cmd, &o)
	rateLimitFlag(cmd, &o.RateLimit)
	return a.streamCommand(cmd, func(ctx context.Context) error {
		result, err := pgratchet.Copy(ctx, a.config, o)
		if err != nil {
			return err
		}
		return printResult(a, result, func(t *text, result report.Sync) {
			renderCopied(t, result)
			renderSubstitutes(t, result)
		})
	})
}

// copyFlags adds the flags that say what is copied. Values are not split at commas, which names may hold.
func copyFlags(cmd *cobra.Command, o *pgratchet.CopyOptions) {
	flags := cmd.Flags()
	flags.StringArrayVar(&o.Tables, "table", nil, "take only the tables that match this pg_dump `pattern` (repeatable)")
	flags.StringArrayVar(&o.ExcludeTables, "exclude-table", nil, "leave out the tables that match this `pattern` (repeatable)")
	flags.StringArrayVar(&o.Filters, "filter", nil, "take only the rows that pass this `filter`, such as \"orders: id > 100\" (repeatable)")
	flags.StringArrayVar(&o.ExcludeColumns, "exclude-column", nil, "leave out this `table.column` (repeatable)")
	flags.BoolVar(&o.NoOwner, "no-owner", false, "leave out owners and grants")
}

func rateLimitFlag(cmd *cobra.Command, limit *int64) {
	cmd.Flags().Var((*rate)(limit), "rate-limit", "the most that a copy reads a second, such as 50MB (default no limit)")
}

func renderCopied(t *text, result report.Sync) {
	t.line("Copied %s in %s.", count(result.RowsCopied, "row"), count(result.TablesCopied, "table"))
}

// renderSubstitutes lists what the target could not get just as the source has it.
func renderSubstitutes(t *text, result report.Sync) {
	t.list("Roles created on the target, without login or powers", result.RolesCreated)
	t.list("Tablespaces that the target lacks; their objects are in its default one", result.TablespacesMissing)
	t.list("Unlogged tables that are empty, since a standby has no rows of them", result.TablesLeftEmpty)
	t.list("Materialized views that could not be refreshed on the target", result.ViewsNotRefreshed)
}
