package pgtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/exec"

	"github.com/pgratchet/pgratchet/internal/cluster"
)

// Docker publishes ports only when it creates a container, so each has a fixed
// number: one for its first server and the rest for standbys.
const (
	firstPort         = 5432
	portsPerContainer = 4
)

// A contained server runs in a container whose main process only sleeps, so
// that the server can crash and restart at the same address.
type contained struct {
	container testcontainers.Container
	servers   *atomic.Int32 // how many the container has had
	port      int
	addr      string
}

func newContained(ctx context.Context, opts Options) (server, error) {
	bindings := network.PortMap{}
	var ports []string
	for port := firstPort; port < firstPort+portsPerContainer; port++ {
		ports = append(ports, strconv.Itoa(port))
		// The servers trust whoever connects.
		bindings[network.MustParsePort(strconv.Itoa(port))] = []network.PortBinding{{HostIP: netip.MustParseAddr("127.0.0.1")}}
	}
	image := cmp.Or(os.Getenv("PGRATCHET_TEST_IMAGE"), "postgres") + ":" + strconv.Itoa(opts.Version)
	c, err := testcontainers.Run(ctx, image,
		testcontainers.WithEntrypoint("sleep"),
		testcontainers.WithCmd("infinity"),
		testcontainers.WithExposedPorts(ports...),
		testcontainers.WithHostConfigModifier(func(host *container.HostConfig) {
			host.PortBindings = bindings
			host.ShmSize = 512 << 20
		}))
	var first server
	if err == nil {
		first, err = contained{container: c, servers: new(atomic.Int32)}.sibling()
	}
	if err != nil {
		return nil, errors.Join(err, testcontainers.TerminateContainer(c))
	}
	return first, nil
}

func (c contained) sibling() (server, error) {
	c.port = firstPort + int(c.servers.Add(1)) - 1
	published, err := c.container.MappedPort(context.Background(), strconv.Itoa(c.port))
	if err != nil {
		return nil, fmt.Errorf("a container has room for %d servers: %w", portsPerContainer, err)
	}
	c.addr = net.JoinHostPort("127.0.0.1", published.Port())
	return c, nil
}

func (c contained) Addr() string    { return c.addr }
func (c contained) Port() int       { return c.port }
func (c contained) DataDir() string { return "/tmp/cluster-" + strconv.Itoa(c.port) }
func (c contained) logPath() string { return c.DataDir() + ".log" }

func (c contained) output(ctx context.Context, command ...string) (string, error) {
	status, reader, err := c.container.Exec(ctx, command, exec.WithUser("postgres"), exec.Multiplexed())
	if err != nil {
		return "", err
	}
	out, err := io.ReadAll(reader)
	if err == nil && status != 0 {
		err = fmt.Errorf("%s: exit status %d\n%s", command[0], status, out)
	}
	return string(out), err
}

func (c contained) Run(ctx context.Context, program string, args ...string) error {
	_, err := c.output(ctx, append([]string{program}, args...)...)
	return err
}

func (c contained) Append(ctx context.Context, name, text string) error {
	return c.Run(ctx, "sh", "-c", `printf %s "$1" >> "$2"`, "sh", text, c.DataDir()+"/"+name)
}

func (c contained) Log(ctx context.Context) (string, error) {
	return c.output(ctx, "cat", c.logPath())
}

func (c contained) initdb(ctx context.Context) error {
	return c.Run(ctx, "initdb", cluster.InitdbArgs(c.DataDir())...)
}

func (c contained) Start(ctx context.Context) error {
	return c.Run(ctx, "pg_ctl", "start", "--pgdata", c.DataDir(), "--log", c.logPath(),
		"--options", fmt.Sprintf("-h 0.0.0.0 -p %d -k /tmp", c.port))
}

func (c contained) Stop(ctx context.Context) error  { return c.stop(ctx, "fast") }
func (c contained) Crash(ctx context.Context) error { return c.stop(ctx, "immediate") }

func (c contained) stop(ctx context.Context, mode string) error {
	return c.Run(ctx, "sh", "-c", `[ ! -e "$1/postmaster.pid" ] || pg_ctl stop --pgdata "$1" --mode "$2"`, "sh", c.DataDir(), mode)
}

// Remove ends the container with its first server, which outlives its standbys.
func (c contained) Remove() error {
	if c.port != firstPort {
		return c.Crash(context.Background())
	}
	return testcontainers.TerminateContainer(c.container, testcontainers.StopTimeout(0))
}
