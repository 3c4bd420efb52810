package integration

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/tuning"
)

// A tunedStream runs sync through the library, with its choices forced.
type tunedStream struct {
	pgtest.Pair
	knobs tuning.Knobs
}

func (s tunedStream) sync(ctx context.Context, opts pgratchet.SyncOptions) error {
	_, err := pgratchet.Sync(tuning.With(ctx, s.knobs), s.config(), opts)
	return err
}

func (s tunedStream) config() pgratchet.Config {
	return pgratchet.Config{Source: s.Source.URL, Target: s.Target.URL}
}

func (s tunedStream) drop(t *testing.T) {
	t.Helper()
	_, err := pgratchet.Drop(t.Context(), s.config(), pgratchet.DropOptions{})
	require.NoError(t, err)
}

// catchUp makes the first copy, or applies all that was written since the last run.
func (s tunedStream) catchUp(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), pgtest.Patience)
	defer cancel()
	require.NoError(t, s.sync(ctx, pgratchet.SyncOptions{UntilCaughtUp: true}))
}

// during streams while write runs. The function that write gets waits until both sides have the same rows.
func (s tunedStream) during(t *testing.T, write func(settle func())) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	var failure error
	go func() {
		defer close(ended)
		failure = s.sync(ctx, pgratchet.SyncOptions{})
	}()
	defer func() {
		cancel()
		<-ended
		if !errors.Is(failure, context.Canceled) {
			require.NoError(t, failure)
		}
	}()
	write(func() {
		pgtest.Eventually(t, func() error {
			select {
			case <-ended:
				t.Fatal("sync ended by itself")
			default:
			}
			return s.CompareRows()
		})
	})
}

// tunedSyncVariable turns the test binary into a sync that can be killed. The
// real binary will not do for that, since it has no way to take knobs.
const tunedSyncVariable = "PGRATCHET_TEST_TUNED_SYNC"

// start streams in a process of its own.
func (s tunedStream) start(t *testing.T) *pgtest.Process {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	knobs, err := json.Marshal(s.knobs)
	require.NoError(t, err)
	return pgtest.StartProcess(t, self, []string{tunedSyncVariable + "=" + string(knobs)}, s.Source.URL, s.Target.URL)
}

func tunedSyncMain(knobs, source, target string) error {
	s := tunedStream{Pair: pgtest.Pair{Source: &pgtest.DB{URL: source}, Target: &pgtest.DB{URL: target}}}
	if err := json.Unmarshal([]byte(knobs), &s.knobs); err != nil {
		return err
	}
	return s.sync(context.Background(), pgratchet.SyncOptions{})
}
