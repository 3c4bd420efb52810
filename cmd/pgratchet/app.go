package main

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/internal/fault"
)

// An app is one run of the program.
type app struct {
	stdin  io.Reader
	stdout io.Writer
	stderr *console

	// The flags that commands share.
	config   pgratchet.Config
	json     bool
	logLevel string
}

func newApp(stdin io.Reader, stdout, stderr io.Writer) *app {
	return &app{stdin: stdin, stdout: stdout, stderr: newConsole(stderr)}
}

// run runs a command line and returns the exit status.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	a.stderr.endBar()
	if err == nil {
		return exitDone
	}
	if !cmd.Flags().Changed("json") { // parsing may have stopped short of it
		a.json = slices.Contains(args, "--json") || envIsTrue("json")
	}
	return a.fail(ctx, cmd, err)
}

func (a *app) rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false // they are listed in the order of a migration
	root := &cobra.Command{
		Use:   "pgratchet",
		Short: "Copy a PostgreSQL database to another cluster and keep it in step",
		Long: `pgratchet copies a PostgreSQL database to another cluster and keeps it in step.
All that it knows is stored on the target, so any command is safe to kill and to run again.

Each flag is also a variable: --max-connections is PGRATCHET_MAX_CONNECTIONS.

Exit status: 0 done; 1 failed, and a rerun may work; 2 wrong usage;
3 refused until an operator acts; 4 verify found differences.`,
		Example: `  export PGRATCHET_SOURCE=postgres://app@old-host/shop
  export PGRATCHET_TARGET=postgres://app@new-host/shop
  pgratchet check      # what is in the way?
  pgratchet sync       # copy, then stream; leave it running
  pgratchet verify     # are both sides the same?
  pgratchet cutover    # make the target the primary`,
		Version:       buildVersion(),
		SilenceErrors: true, SilenceUsage: true,
		SuggestionsMinimumDistance: 2,
		CompletionOptions:          cobra.CompletionOptions{DisableNoDescFlag: true},
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetVersionTemplate("pgratchet {{.Version}}\n")
	root.SetFlagErrorFunc(flagError)
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	// Unless the root knows that --json takes no value, "pgratchet --json status" has no command.
	root.Flags().BoolVar(&a.json, "json", false, "")
	root.Flags().Lookup("json").Hidden = true
	root.AddCommand(
		a.checkCommand(), a.syncCommand(), a.copyCommand(), a.statusCommand(), a.verifyCommand(),
		a.resyncCommand(), a.cutoverCommand(), a.dropCommand(), a.demoCommand(),
	)
	root.InitDefaultCompletionCmd()
	refuseArguments(root)
	return root
}

// streamCommand finishes a command that works on a stream. It adds the common
// flags after the command's own, and has a.config ready before run is called.
func (a *app) streamCommand(cmd *cobra.Command, run func(context.Context) error) *cobra.Command {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&a.config.Source, "source", "", "the database to read, as a `URL` or key=value pairs")
	flags.StringVar(&a.config.Target, "target", "", "the database to write, as a `URL` or key=value pairs")
	flags.StringVar(&a.config.Name, "name", pgratchet.DefaultName, "the stream's `name`, to tell several apart")
	flags.IntVar(&a.config.MaxConnections, "max-connections", pgratchet.DefaultMaxConnections, "ordinary connections to each side, at least 3")
	flags.DurationVar(&a.config.GiveUpAfter, "give-up-after", pgratchet.DefaultGiveUpAfter, "how long to wait out an outage; a sync that runs for good never gives up")
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	choiceFlag(cmd, &a.logLevel, "log-level", "info", "the least that is logged", "debug", "info", "warn", "error")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := settleFlags(flags); err != nil {
			return err
		}
		level, err := zerolog.ParseLevel(a.logLevel)
		if err != nil {
			return err
		}
		a.config.Logger, a.config.OnEvent = a.stderr.logger().Level(level), a.stderr.observe
		return run(cmd.Context())
	}
	return cmd
}

// plainWord matches what is safe to repeat of a command line that was not understood.
var plainWord = regexp.MustCompile(`^[a-z][a-z-]{0,23}$`)

// refuseArguments replaces cobra's complaints, which repeat the argument: a
// stray one is most often a connection string, or the tail of an unquoted one.
func refuseArguments(cmd *cobra.Command) {
	for _, child := range cmd.Commands() {
		refuseArguments(child)
	}
	if !cmd.Runnable() { // cobra checks the arguments of runnable commands only
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return nil
		case !cmd.HasSubCommands():
			return fault.Usage("argument", "%s takes only flags. Give databases as --source and --target, and quote a value that has spaces", cmd.Name())
		case !plainWord.MatchString(args[0]):
			return fault.Usage("command", "the first argument must be a command")
		}
		reason := fmt.Sprintf("there is no %q", args[0])
		if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
			reason += fmt.Sprintf("; did you mean %q?", similar[0])
		}
		return fault.Usage("command", "%s", reason)
	}
}
