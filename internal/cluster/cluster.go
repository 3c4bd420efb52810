// Package cluster runs throwaway PostgreSQL clusters from local binaries, for
// the demo, the benchmark and the tests.
//
// A cluster lives in a temporary directory and listens only on 127.0.0.1.
// PostgreSQL will not run as root, so root runs it as another user.
package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// Superuser is the role that a new cluster has.
const Superuser = "postgres"

// A Cluster is one data directory and its server. It is not safe for concurrent use.
type Cluster struct {
	Install Install

	root     string // holds the data directory and the log
	port     int
	password string
	owner    owner

	server *os.Process   // nil while stopped
	exited chan struct{} // closed once server has ended
}

// Launch creates and starts a cluster with wal_level = logical and the given
// settings. Its superuser has a random password, which URL includes.
func Launch(ctx context.Context, in Install, settings map[string]string) (*Cluster, error) {
	c, err := New(in)
	if err != nil {
		return nil, err
	}
	if err = c.Init(ctx); err == nil {
		err = c.Append(ctx, "postgresql.conf", "wal_level = logical\n"+Conf(settings))
	}
	if err == nil {
		err = c.Start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Remove())
	}
	return c, nil
}

// New reserves a directory and a port. The caller fills DataDir, with Init or
// from a backup, before Start.
func New(in Install) (*Cluster, error) {
	owner, err := findOwner()
	if err != nil {
		return nil, err
	}
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp("", "pgratchet-cluster-")
	if err != nil {
		return nil, err
	}
	if err := owner.give(root); err != nil {
		return nil, errors.Join(err, os.Remove(root))
	}
	return &Cluster{Install: in, root: root, port: port, owner: owner}, nil
}

// FreePort returns an unused port of 127.0.0.1. It lies below the ephemeral
// range, so no outgoing connection takes it while its server is down.
func FreePort() (int, error) {
	var err error
	for range 100 {
		port := 10000 + mathrand.IntN(22000)
		var l net.Listener
		if l, err = net.Listen("tcp", loopback(port)); err == nil {
			return port, l.Close()
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Conf renders settings as lines of postgresql.conf.
func Conf(settings map[string]string) string {
	escape := strings.NewReplacer(`'`, `''`, `\`, `\\`, "\n", `\n`)
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&b, "%s = '%s'\n", name, escape.Replace(settings[name]))
	}
	return b.String()
}

// Port returns the server's port, which stays the same across restarts.
func (c *Cluster) Port() int { return c.port }

// Addr returns the server's host and port.
func (c *Cluster) Addr() string { return loopback(c.port) }

// DataDir returns the path of the data directory.
func (c *Cluster) DataDir() string { return filepath.Join(c.root, "data") }

// PID returns the process id of the running postmaster.
func (c *Cluster) PID() int { return c.server.Pid }

// URL returns the superuser's connection string for a database.
func (c *Cluster) URL(database string) string {
	u := url.URL{Scheme: "postgres", User: url.UserPassword(Superuser, c.password), Host: c.Addr(), Path: "/" + database}
	return u.String() + "?sslmode=disable"
}

func (c *Cluster) logPath() string { return filepath.Join(c.root, "log") }

// Log returns what the server has logged over all its runs.
func (c *Cluster) Log(context.Context) (string, error) {
	log, err := os.ReadFile(c.logPath())
	return string(log), err
}

// Init runs initdb, and gives the superuser a random password.
func (c *Cluster) Init(ctx context.Context) error {
	c.password = rand.Text()
	if err := c.Append(ctx, "../password", c.password); err != nil {
		return err
	}
	return c.Run(ctx, "initdb", append(InitdbArgs(c.DataDir()), "--auth=scram-sha-256", "--pwfile", filepath.Join(c.root, "password"))...)
}

// InitdbArgs describes a throwaway cluster. The C locale lets a database have any encoding.
func InitdbArgs(dataDir string) []string {
	return []string{"--pgdata", dataDir, "--username", Superuser, "--no-sync", "--encoding=UTF8", "--locale=C"}
}

// Append adds text to a file, named relative to the data directory, that only the server's user can read.
func (c *Cluster) Append(_ context.Context, name, text string) error {
	path := filepath.Join(c.DataDir(), name)
	f, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close(), c.owner.give(path))
}

// Run runs a program, from the install or else from PATH, as the server's user.
func (c *Cluster) Run(ctx context.Context, program string, args ...string) error {
	if out, err := c.command(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return nil
}

func (c *Cluster) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	if path, err := exec.LookPath(c.Install.Path(program)); err == nil {
		program = path
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = c.root
	// The PG* variables and the files in HOME are meant for the user's real servers.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.Env = append(cmd.Env, "LC_ALL=C", "HOME="+c.root)
	cmd.SysProcAttr = c.owner.attributes()
	return cmd
}

// Start starts the server and waits until it accepts connections.
func (c *Cluster) Start(ctx context.Context) error {
	if c.server != nil {
		return errors.New("the server is already running")
	}
	log, err := os.OpenFile(c.logPath(), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := c.command(context.WithoutCancel(ctx), "postgres", "-D", c.DataDir(),
		"-h", "127.0.0.1", "-p", strconv.Itoa(c.port), "-c", "unix_socket_directories=")
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start postgres: %w", err)
	}
	exited := make(chan struct{})
	c.server, c.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // the log says more than the exit status
		close(exited)
	}()
	for !c.ready() {
		select {
		case <-exited:
			c.server = nil
			log, _ := c.Log(ctx)
			return fmt.Errorf("postgres ended while starting:\n%s", log[max(0, len(log)-2000):])
		default:
		}
		if err := pg.Sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// ready reads the status line of postmaster.pid, as pg_ctl does.
func (c *Cluster) ready() bool {
	const pidLine, statusLine = 0, 7
	content, _ := os.ReadFile(filepath.Join(c.DataDir(), "postmaster.pid"))
	lines := strings.Split(string(content), "\n")
	return len(lines) > statusLine && lines[pidLine] == strconv.Itoa(c.server.Pid) &&
		strings.TrimSpace(lines[statusLine]) == "ready"
}

// Stop shuts the server down cleanly, in fast mode. A stopped server stays so.
func (c *Cluster) Stop(ctx context.Context) error { return c.stop(ctx, "fast") }

// Crash ends the server with no checkpoint, losing the WAL it had not yet written.
func (c *Cluster) Crash(ctx context.Context) error { return c.stop(ctx, "immediate") }

func (c *Cluster) stop(ctx context.Context, mode string) error {
	if c.server == nil {
		return nil
	}
	select {
	case <-c.exited:
	default:
		if err := c.Run(ctx, "pg_ctl", "stop", "--pgdata", c.DataDir(), "--mode", mode, "--no-wait"); err != nil {
			return err
		}
	}
	select {
	case <-c.exited:
		c.server = nil
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for %s shutdown: %w", mode, context.Cause(ctx))
	}
}

// Remove ends the server and deletes its files. It takes no context because it
// has to work after the caller's has ended.
func (c *Cluster) Remove() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return errors.Join(c.Crash(ctx), os.RemoveAll(c.root))
}
