package source

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// A Link is a replication connection that a Stream can be opened on.
type Link struct {
	conn   *pgconn.PgConn
	socket *socket
	// pin is the history that the connection serves, once Identify has asked.
	pin *identity.Pin
	// warning is a fatal complaint that the server raised as a mere notice.
	warning atomic.Pointer[pgconn.PgError]
}

// Dial opens a Link. A source that says nothing for silence counts as gone.
func Dial(ctx context.Context, host pg.Host, silence time.Duration) (_ *Link, err error) {
	l := &Link{}
	wrap := func(c net.Conn) net.Conn {
		l.socket = newSocket(c)
		return l.socket
	}
	if l.conn, err = host.ConnectReplication(ctx, "stream", wrap, l.notice); err != nil {
		return nil, err
	}
	l.socket.silence.Store(int64(silence))
	// A busy walsender answers within half its timeout, and so within silence.
	if _, err := query(ctx, l.conn, fmt.Sprintf("SET wal_sender_timeout = %d", silence.Milliseconds())); err != nil {
		_ = l.Close(ctx)
		return nil, err
	}
	return l, nil
}

// Identify asks which history the link serves, and how far that goes now.
func (l *Link) Identify(ctx context.Context) (identity.Server, error) {
	server, err := identify(ctx, l.conn)
	if err == nil {
		l.pin = &server.Pin
	}
	return server, err
}

// Close ends a link that no Stream has taken over.
func (l *Link) Close(ctx context.Context) error { return l.conn.Close(ctx) }

// notice catches version 18's warning that it is leaving out the changes of a
// publication that it cannot find.
func (l *Link) notice(n *pgconn.Notice) {
	if n.Routine == "LoadPublications" {
		l.warning.Store(&pgconn.PgError{Severity: n.Severity, Code: pgerrcode.UndefinedObject, Message: n.Message, Routine: n.Routine})
	}
}
