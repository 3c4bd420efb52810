package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/pgratchet/pgratchet/report"
)

// pipePatience bounds the wait for an answer that no person is there to give.
const pipePatience = 5 * time.Second

// A declinedError ends a command whose plan was not confirmed. Its exit status
// is not 0, so that a script does not go on as if the plan had been carried out.
type declinedError struct{ plan *report.Plan }

func (declinedError) Error() string { return "The plan was not confirmed, and nothing was changed." }

// confirm shows a plan and reports whether the answer is yes.
func (a *app) confirm(ctx context.Context, plan report.Plan) bool {
	a.stderr.endBar()
	// Text must not get into a stream of JSON, whether that is the result or the log.
	planOut, questionOut := a.stdout, a.stdout
	if a.json {
		planOut, questionOut = io.Discard, io.Discard
	}
	if a.stderr.terminal {
		questionOut = a.stderr
		if a.json {
			planOut = a.stderr
		}
	}

	var t text
	t.line("The plan for stream %q:", a.config.Name)
	for i, step := range plan.Steps {
		t.paragraph(fmt.Sprintf("  %d. ", i+1), step)
	}
	t.advice(plan.Advice)
	if t.writeTo(planOut) != nil {
		return false // what was not seen cannot be agreed to
	}
	fmt.Fprint(questionOut, "\nGo ahead? [y/N] ")
	answer := a.readAnswer(ctx)
	if !isTerminal(a.stdin) || !strings.HasSuffix(answer, "\n") {
		fmt.Fprintln(questionOut) // no Enter was echoed
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

func (a *app) readAnswer(ctx context.Context) string {
	if !isTerminal(a.stdin) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, pipePatience)
		defer cancel()
	}
	answers := make(chan string, 1)
	go func() { // a read of stdin cannot be cancelled; it ends with the process
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answers <- line
	}()
	select {
	case answer := <-answers:
		return answer
	case <-ctx.Done():
		return ""
	}
}
