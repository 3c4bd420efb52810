package pg

import (
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgratchet/pgratchet/internal/fault"
)

// A Side is one end of a stream.
type Side string

// The two sides.
const (
	Source Side = "source"
	Target Side = "target"
)

func (s Side) flag() string { return "--" + string(s) }

const (
	defaultConnectTimeout = 10 * time.Second
	readBufferSize        = 256 << 10
)

// An Endpoint is a parsed connection string.
type Endpoint struct{ hosts []Host }

// A Host is one server of an Endpoint. Its connections never fall over to
// another, so what was proved about the server holds for all of them.
type Host struct {
	Side     Side
	config   *pgx.ConnConfig // never changed: each connection works on a copy
	settings settings
}

// ParseEndpoint reads a libpq URL or key=value string, with the PG* variables,
// the password file and the service file behind it. It opens no connection.
func ParseEndpoint(side Side, conninfo string) (*Endpoint, error) {
	all, err := pgconn.ParseConfig(conninfo)
	if err != nil {
		return nil, badConninfo(side, err)
	}
	shared, err := readSettings(conninfo)
	if err != nil {
		return nil, fault.Usage(side.flag(), "%v", err)
	}
	shared["user"], shared["dbname"] = all.User, all.Database
	if all.Database == "" {
		shared["dbname"] = all.User
	}

	var e Endpoint
	for _, server := range append([]*pgconn.FallbackConfig{{Host: all.Host, Port: all.Port}}, all.Fallbacks...) {
		if slices.ContainsFunc(e.hosts, func(h Host) bool { return h.config.Host == server.Host && h.config.Port == server.Port }) {
			continue
		}
		// Parsing again for each host gives it its own line of the password file.
		h := Host{Side: side, settings: maps.Clone(shared)}
		h.settings["host"], h.settings["port"] = server.Host, strconv.Itoa(int(server.Port))
		if h.config, err = pgx.ParseConfig(h.settings.conninfo()); err != nil {
			return nil, badConninfo(side, err)
		}
		tune(h.config)
		e.hosts = append(e.hosts, h)
	}
	return &e, nil
}

// badConninfo reports a parse error without any of the string: in one that is
// malformed, there is no telling which part is the password.
func badConninfo(side Side, err error) error {
	reason := errMalformed.Error()
	if e, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		e.ConnString = ""
		if text := strings.TrimPrefix(e.Error(), "cannot parse ``: "); !strings.HasPrefix(text, "failed to parse as") {
			reason = text
		}
	}
	return fault.Usage(side.flag(), "%s", reason)
}

func tune(c *pgx.ConnConfig) {
	if c.ConnectTimeout == 0 {
		c.ConnectTimeout = defaultConnectTimeout
	}
	c.DialFunc = (&net.Dialer{
		Timeout:         c.ConnectTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 3},
	}).DialContext
	c.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return pgproto3.NewFrontend(bufio.NewReaderSize(r, readBufferSize), w)
	}
	// A plan cached while a table was empty would scan it for ever.
	c.DefaultQueryExecMode = pgx.QueryExecModeDescribeExec

	// pgx would send these libpq options to the server, which rejects them.
	maps.DeleteFunc(c.RuntimeParams, func(key, value string) bool {
		return strings.HasPrefix(key, "keepalives") || key == "gssencmode" && value != "require" ||
			slices.Contains([]string{"tcp_user_timeout", "fallback_application_name", "load_balance_hosts", "sslcompression", "replication"}, key)
	})
}

// Hosts returns the servers in the order that the string gives them.
func (e *Endpoint) Hosts() []Host { return slices.Clone(e.hosts) }

// String returns host:port.
func (h Host) String() string { return net.JoinHostPort(h.settings["host"], h.settings["port"]) }

// Database returns the name of the database.
func (h Host) Database() string { return h.config.Database }

// ApplicationName is what pg_stat_activity shows for a connection doing job.
func ApplicationName(job string) string { return "pgratchet " + job }

// Connect opens an ordinary connection with its settings pinned.
func (h Host) Connect(ctx context.Context, job string) (*pgx.Conn, error) {
	config := h.config.Copy()
	config.RuntimeParams["application_name"] = ApplicationName(job)
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, h.explain(err)
	}
	if err := h.pin(ctx, conn.PgConn()); err != nil {
		return nil, err
	}
	return conn, nil
}

// ConnectReplication opens a logical replication connection with its settings
// pinned. Unless they are nil, wrap wraps each socket that is tried, below TLS,
// and onWarning receives the server's warnings.
func (h Host) ConnectReplication(ctx context.Context, job string, wrap func(net.Conn) net.Conn, onWarning func(*pgconn.Notice)) (*pgconn.PgConn, error) {
	config := h.config.Config.Copy()
	config.RuntimeParams["application_name"] = ApplicationName(job)
	config.RuntimeParams["replication"] = "database"
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) {
		if onWarning != nil && n.SeverityUnlocalized == "WARNING" {
			onWarning(n)
		}
	}
	var connected atomic.Bool // later sockets only carry cancel requests
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := h.config.DialFunc(ctx, network, address)
		if err != nil || wrap == nil || connected.Load() {
			return socket, err
		}
		return wrap(socket), nil
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, h.explain(err)
	}
	connected.Store(true)
	if err := h.pin(ctx, conn); err != nil {
		return nil, err
	}
	return conn, nil
}
