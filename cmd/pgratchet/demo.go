package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet/internal/demo"
)

func (a *app) demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Run a whole migration on two throwaway local clusters",
		Long: `Demo runs a whole migration under live writes, with a kill -9 on the way, on two throwaway
clusters. It needs PostgreSQL's server programs, touches no other database, and leaves nothing behind.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			program, err := os.Executable()
			if err != nil {
				return err
			}
			// A closed terminal or pipe must not keep the clusters from being removed.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP, syscall.SIGPIPE)
			defer stop()
			return demo.Run(ctx, program, a.stdout)
		},
	}
}
