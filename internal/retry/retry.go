// Package retry decides which errors pass, and restarts work after those.
//
// Three things pace the restarts. Backoff spreads them over one outage. The
// budget bounds them across outages, for work that makes a little progress and
// fails again, which backoff alone would restart at full speed. The breaker
// opens when an outage is more than a blip, and then admits only probes.
package retry

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"golang.org/x/time/rate"

	"github.com/pgratchet/pgratchet/internal/pg"
)

const (
	firstDelay = 250 * time.Millisecond
	maxDelay   = 30 * time.Second
	growth     = 1.5 // so that we are late by about half of the outage at most
	jitter     = 0.25

	budgetBurst  = 30
	budgetRefill = time.Second

	breakerFailures = 5
	breakerRest     = time.Second
)

// A Policy says when to give up and whom to tell. Its zero value retries for ever.
type Policy struct {
	// GiveUpAfter bounds one unbroken outage, from its first failure. Zero is no bound.
	GiveUpAfter time.Duration
	// OnRetry hears of each passing error, and of the backoff that follows it.
	OnRetry func(err error, delay time.Duration)
	// OnBreaker hears of each new state: "open", "half-open" or "closed".
	OnBreaker func(state string)
}

// Run calls fn until it returns nil or a permanent error, or ctx ends. fn is a
// long-lived session. It calls healthy, from any goroutine and as often as it
// likes, once it has made progress: that ends the outage.
func Run(ctx context.Context, policy Policy, fn func(ctx context.Context, healthy func()) error) error {
	r := runner{
		policy: policy,
		fn:     fn,
		budget: rate.NewLimiter(rate.Every(budgetRefill), budgetBurst),
		breaker: circuitbreaker.NewBuilder[outcome]().
			WithFailureThreshold(breakerFailures).WithSuccessThreshold(1).WithDelay(breakerRest).
			OnStateChanged(func(e circuitbreaker.StateChangedEvent) {
				if policy.OnBreaker != nil {
					policy.OnBreaker(e.NewState.String())
				}
			}).Build(),
	}
	last := r.session(ctx)
	for last.retry {
		var err error
		if last, err = r.rideOut(ctx, last.err); errors.Is(err, retrypolicy.ErrExceeded) {
			return fmt.Errorf("gave up after %s: %w", policy.GiveUpAfter, last.err)
		} else if err != nil {
			return err
		}
	}
	return last.err
}

type runner struct {
	policy  Policy
	fn      func(context.Context, func()) error
	budget  *rate.Limiter
	breaker circuitbreaker.CircuitBreaker[outcome]
}

// An outcome is how one session ended.
type outcome struct {
	err        error
	retry      bool
	progressed bool
}

// rideOut runs sessions until one of them ends the outage that cause began, and
// returns the last outcome.
func (r *runner) rideOut(ctx context.Context, cause error) (outcome, error) {
	last := outcome{err: cause, retry: true}
	backoff := retrypolicy.NewBuilder[outcome]().
		HandleIf(func(o outcome, _ error) bool { return o.retry && !o.progressed }).
		WithMaxRetries(-1).WithMaxDuration(r.policy.GiveUpAfter).
		WithBackoffFactor(firstDelay, maxDelay, growth).WithJitterFactor(jitter).
		OnRetryScheduled(func(e failsafe.ExecutionScheduledEvent[outcome]) {
			if r.policy.OnRetry != nil {
				r.policy.OnRetry(last.err, e.Delay)
			}
		}).Build()
	_, err := failsafe.With(backoff).WithContext(ctx).GetWithExecution(func(e failsafe.Execution[outcome]) (outcome, error) {
		if e.IsRetry() { // the first attempt is the one that failed with cause
			last = r.session(ctx)
		}
		return last, nil
	})
	if !last.retry {
		return last, nil // a session's own result outranks a cancellation
	}
	return last, err
}

// session runs fn once, as soon as the budget and the breaker allow.
func (r *runner) session(ctx context.Context) outcome {
	for wait := r.budget.Reserve().Delay(); wait > 0 || !r.breaker.TryAcquirePermit(); wait = r.breaker.RemainingDelay() {
		if err := pg.Sleep(ctx, wait); err != nil {
			return outcome{err: err}
		}
	}
	var progressed atomic.Bool
	err := r.fn(ctx, func() {
		if !progressed.Swap(true) {
			r.breaker.RecordSuccess()
		}
	})
	// The swap also disarms healthy, should a straggler of this session call it.
	o := outcome{err: err, retry: ctx.Err() == nil && Passing(err), progressed: progressed.Swap(true)}
	if o.retry {
		r.breaker.RecordFailure()
	}
	return o
}
