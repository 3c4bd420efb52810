package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/report"
)

func (a *app) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "List every problem that sync would meet, with its fix",
		Long: `Check lists every problem that sync would meet, with its fix, and every change that sync
would make to a server. It changes nothing. It exits 3 if a problem blocks sync.`,
	}
	var o pgratchet.SyncOptions
	copyFlags(cmd, &o.CopyOptions)
	startFlags(cmd, &o)
	return a.streamCommand(cmd, func(ctx context.Context) error {
		result, err := pgratchet.Check(ctx, a.config, o)
		if err != nil {
			return err
		}
		if err := printResult(a, result, renderCheck); err != nil || result.OK {
			return err
		}
		return resultError{exitRefused}
	})
}

func renderCheck(t *text, result report.Check) {
	found := map[report.Level]int{}
	for _, level := range []report.Level{report.Blocker, report.Warning, report.Change} {
		for _, finding := range result.Findings {
			if finding.Level == level {
				found[level]++
				t.problem(fmt.Sprintf("%-9s", level), finding.Code+": "+finding.Cause, finding.Fix)
				t.gap()
			}
		}
	}
	verdict := "Ready to sync"
	if !result.OK {
		verdict = "Not ready to sync"
	}
	t.line("%s: %s, %s, %s to make.", verdict,
		count(found[report.Blocker], "blocker"), count(found[report.Warning], "warning"), count(found[report.Change], "change"))
}
