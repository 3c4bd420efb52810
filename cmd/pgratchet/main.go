// Pgratchet copies a PostgreSQL database to another cluster and keeps it in step.
//
// Each command parses its flags, calls the library, and prints the result on
// stdout. The log goes to stderr. docs/commands.md is the reference.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/rs/zerolog"
)

// version is set by the linker in a packaged build.
var version string

func main() {
	tuneCollector()
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"

	// The first signal asks for a clean stop. With the handler then gone, a second one kills.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)

	os.Exit(newApp(os.Stdin, os.Stdout, os.Stderr).run(ctx, os.Args[1:]))
}

// tuneCollector trades memory for speed, up to a limit that keeps the whole
// process under 256 MB. The live heap is small and changes are short-lived, so
// at the default pace much of the time would go on collecting.
func tuneCollector() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(208 << 20)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(400)
	}
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}
