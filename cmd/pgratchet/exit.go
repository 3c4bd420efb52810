package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/report"
)

// The exit statuses.
const (
	exitDone      = 0
	exitFailed    = 1
	exitUsage     = 2
	exitRefused   = 3
	exitDifferent = 4
)

// A resultError ends a command whose printed result has said all there is to say.
type resultError struct{ status int }

func (e resultError) Error() string { return fmt.Sprintf("exit status %d", e.status) }

// A failure is any error, in the form of a refusal.
type failure struct {
	Code  string `json:"code"`
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
}

// A failureDocument is what --json prints in place of a result.
type failureDocument struct {
	Error failure `json:"error"`
	// Plan is what was not confirmed.
	Plan *report.Plan `json:"plan,omitempty"`
}

func describe(ctx context.Context, cmd *cobra.Command, err error) (failure, int) {
	if refusal, ok := errors.AsType[*pgratchet.Refusal](err); ok {
		return failure{string(refusal.Code), refusal.Cause, refusal.Fix}, exitRefused
	}
	if usage, ok := errors.AsType[*pgratchet.UsageError](err); ok {
		return failure{"usage", usage.Error(), cmd.CommandPath() + " --help"}, exitUsage
	}
	if _, ok := errors.AsType[declinedError](err); ok {
		return failure{"not_confirmed", err.Error(), "Answer yes, or add --yes."}, exitUsage
	}
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		return failure{"interrupted", "A signal stopped the command before it was done.", "Run it again."}, exitFailed
	}
	return failure{"failed", err.Error(), ""}, exitFailed
}

// fail reports the error that ended cmd, and returns the exit status.
func (a *app) fail(ctx context.Context, cmd *cobra.Command, err error) int {
	if result, ok := errors.AsType[resultError](err); ok {
		return result.status
	}
	f, status := describe(ctx, cmd, err)
	if a.json {
		declined, _ := errors.AsType[declinedError](err)
		_ = printJSON(a.stdout, failureDocument{f, declined.plan}) // stderr and the status tell it too
	}
	if a.stderr.terminal {
		var t text
		t.problem("", f.Code+": "+f.Cause, f.Fix)
		_ = t.writeTo(a.stderr) // there is nowhere else to report to
		return status
	}
	log := a.stderr.logger()
	log.Error().Str("code", f.Code).Str("fix", f.Fix).Int("exit_status", status).Msg(f.Cause)
	return status
}
