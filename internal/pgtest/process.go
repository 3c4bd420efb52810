package pgtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A Binary is the pgratchet program, built on first use. The zero value is
// ready, and TestMain must Close it.
type Binary struct {
	once sync.Once
	dir  string
	err  error
}

// Path returns the path of the executable.
func (b *Binary) Path(t testing.TB) string {
	t.Helper()
	b.once.Do(func() {
		if b.dir, b.err = os.MkdirTemp("", "pgratchet-binary-"); b.err != nil {
			return
		}
		build := exec.CommandContext(context.Background(), "go", "build", "-o", b.dir, "github.com/pgratchet/pgratchet/cmd/pgratchet")
		if out, err := build.CombinedOutput(); err != nil {
			b.err = fmt.Errorf("go build: %w\n%s", err, out)
		}
	})
	require.NoError(t, b.err)
	return filepath.Join(b.dir, "pgratchet")
}

// Close deletes the executable.
func (b *Binary) Close() error { return os.RemoveAll(b.dir) }

// Run runs the program to its end.
func (b *Binary) Run(t testing.TB, args ...string) Result {
	t.Helper()
	return b.Start(t, args...).Wait(t)
}

// Start starts the program. It is killed when the test ends.
func (b *Binary) Start(t testing.TB, args ...string) *Process {
	t.Helper()
	return b.StartEnv(t, nil, args...)
}

// StartEnv is Start with more environment variables, each as NAME=value.
func (b *Binary) StartEnv(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	return StartProcess(t, b.Path(t), env, args...)
}

// StartProcess is StartEnv for any executable.
func StartProcess(t testing.TB, path string, env []string, args ...string) *Process {
	t.Helper()
	p := &Process{cmd: exec.CommandContext(t.Context(), path, args...), done: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.WaitDelay = time.Second // a killed program's children may hold its pipes
	require.NoError(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // the status is in ProcessState
		close(p.done)
	}()
	t.Cleanup(func() {
		<-p.done
		if t.Failed() && !p.killed {
			t.Logf("the log of pgratchet %s ends:\n%s", strings.Join(args[:min(1, len(args))], ""), tail(p.Stderr()))
		}
	})
	return p
}

// A Process is one run of the program.
type Process struct {
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
	killed         bool
}

// A Result is how a run ended.
type Result struct {
	// Code is the exit status, or -1 after a signal.
	Code           int
	Stdout, Stderr string
	// State has the resources that the run used.
	State *os.ProcessState
}

// Require fails the test unless the run exited with that status.
func (r Result) Require(t testing.TB, code int) Result {
	t.Helper()
	require.Equal(t, code, r.Code, "exit status; stdout:\n%s\nstderr:\n%s", tail(r.Stdout), tail(r.Stderr))
	return r
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns what the process has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the process has logged so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end.
func (p *Process) Wait(t testing.TB) Result {
	t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		t.Fatalf("pgratchet is still running after %s", Patience)
	}
	return Result{Code: p.cmd.ProcessState.ExitCode(), Stdout: p.Stdout(), Stderr: p.Stderr(), State: p.cmd.ProcessState}
}

// Signal sends a signal. The process must still be running.
func (p *Process) Signal(t testing.TB, signal os.Signal) {
	t.Helper()
	require.NoError(t, p.cmd.Process.Signal(signal))
}

// Kill is kill -9. The process must still be running.
func (p *Process) Kill(t testing.TB) {
	t.Helper()
	p.Signal(t, os.Kill)
	p.killed = true
	<-p.done
}

// AwaitLog waits until the process has logged text.
func (p *Process) AwaitLog(t testing.TB, text string) {
	t.Helper()
	Eventually(t, func() error {
		if p.Exited() || strings.Contains(p.Stderr(), text) {
			return nil
		}
		return errors.New("not logged: " + text)
	})
	require.Contains(t, p.Stderr(), text)
}

// An output can be read while a process writes to it.
type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

func tail(log string) string { return log[max(0, len(log)-3000):] }
