package pgtest

import (
	"context"
	"fmt"
	"os"
)

// A server is one data directory and its postmaster, wherever they run.
// The rest of the package is written against it, once for both backends.
type server interface {
	// Addr is where tests reach the server. It stays the same across restarts.
	Addr() string
	// Port is where its siblings reach it, on 127.0.0.1.
	Port() int
	DataDir() string
	// Run runs a program beside the server, as its user.
	Run(ctx context.Context, program string, args ...string) error
	// Append adds text to a file in the data directory.
	Append(ctx context.Context, name, text string) error
	Log(ctx context.Context) (string, error)
	Start(ctx context.Context) error
	Stop(ctx context.Context) error
	Crash(ctx context.Context) error
	Remove() error

	// initdb fills the data directory with a cluster that has a system identifier of its own.
	initdb(ctx context.Context) error
	// sibling returns a server with no data directory yet, on the same machine.
	sibling() (server, error)
}

func newServer(ctx context.Context, opts Options) (server, error) {
	switch backend := os.Getenv("PGRATCHET_TEST_BACKEND"); backend {
	case "", "local":
		return newLocal(ctx, opts)
	case "containers":
		return newContained(ctx, opts)
	default:
		return nil, fmt.Errorf(`PGRATCHET_TEST_BACKEND is %q, not "local" or "containers"`, backend)
	}
}
