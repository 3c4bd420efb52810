// Package integration tests pgratchet as a whole, on real servers.
// Package pgtest lists the variables that choose them.
package integration

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/pgtest"
)

var (
	// shared serves tests that leave their servers running. The rest call pgtest.StartPair.
	shared pgtest.Shared
	binary pgtest.Binary
)

func TestMain(m *testing.M) {
	if knobs := os.Getenv(tunedSyncVariable); knobs != "" {
		fmt.Fprintln(os.Stderr, tunedSyncMain(knobs, os.Args[1], os.Args[2]))
		os.Exit(1)
	}
	cluster.ForgetUserSettings()
	code := m.Run()
	// Many tests call the library, which must leave no goroutine behind. Docker's client keeps idle connections.
	if err := errors.Join(shared.Close(), binary.Close(),
		goleak.Find(goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"), goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"),
			goleak.IgnoreAnyFunction("github.com/testcontainers/testcontainers-go.(*Reaper).connect.func1"))); err != nil {
		fmt.Fprintln(os.Stderr, "clean up:", err)
		code = 1
	}
	os.Exit(code)
}
