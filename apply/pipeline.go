package apply

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/source"
)

// A pipeline sends statements without waiting for their results, so that a
// batch costs one round trip however many tables it spans.
//
// pgconn's own pipeline cannot carry a COPY, and holds a whole batch in memory.
// This one streams: the target works on the first statements while later ones
// are still being encoded.
type pipeline struct {
	conn   *pgconn.PgConn
	buffer []byte
	// writeErr is the first failure to write.
	writeErr error

	// prepared maps SQL to its name in the session. fresh lists the SQL prepared
	// since the last sync, which an error may have kept the server from seeing.
	prepared map[string]string
	fresh    []string
	serial   int

	expected []expectation
	// outcome is set while a goroutine reads results, so that neither side can block the other.
	outcome chan outcome
	// done counts the round's statements that have run, and all of them once one has failed.
	done     atomic.Int64
	progress chan struct{}
	// waiting is when the present wait on the socket began, or 0.
	waiting atomic.Int64
	// streaming mirrors whether outcome is set, and pid is conn's, for other goroutines.
	streaming atomic.Bool
	pid       atomic.Uint32
}

// A statement is SQL and the types of its parameters.
type statement struct {
	sql   string
	types []uint32
}

// An expectation is what a statement must report, and whose fault it is if not.
type expectation struct {
	// rows is the row count, or -1 for any.
	rows   int
	table  *table
	change *source.Event
	// otherwise is the error for a wrong count, in a statement that has no table.
	otherwise error
}

var anyRows = expectation{rows: -1}

// An outcome is the row counts of the statements that ran, and the error of the next.
type outcome struct {
	counts []int
	err    error
}

const (
	flushAt = 64 << 10
	// maxPrepared bounds the memory of the target's backend.
	maxPrepared = 2000
)

// attach puts an idle pipeline on a connection.
func (p *pipeline) attach(conn *pgconn.PgConn) {
	p.conn, p.prepared, p.writeErr = conn, map[string]string{}, nil
	p.progress = make(chan struct{}, 1)
	p.pid.Store(conn.PID())
}

// waited returns how long the present wait on the socket has lasted.
func (p *pipeline) waited() time.Duration {
	if since := p.waiting.Load(); since != 0 {
		return time.Since(time.Unix(0, since))
	}
	return 0
}

// watch breaks the connection if ctx ends before the result is called.
func (p *pipeline) watch(ctx context.Context) func() bool {
	socket := p.conn.Conn()
	return context.AfterFunc(ctx, func() { _ = socket.Close() })
}

func (p *pipeline) command(sql string) { p.exec(statement{sql: sql}, false, nil, anyRows) }

// forget drops the prepared statements.
func (p *pipeline) forget() {
	clear(p.prepared)
	p.encode(&pgproto3.Parse{Query: "DEALLOCATE ALL"})
	p.bind("", false, nil, anyRows)
}

// exec queues a statement. A nil parameter is NULL.
func (p *pipeline) exec(s statement, inBinary bool, params [][]byte, e expectation) {
	name, ok := p.prepared[s.sql]
	if !ok {
		if p.serial++; p.serial%maxPrepared == 0 && e.table != nil {
			p.forget()
		}
		name = "s" + strconv.Itoa(p.serial)
		p.prepared[s.sql], p.fresh = name, append(p.fresh, s.sql)
		p.encode(&pgproto3.Parse{Name: name, Query: s.sql, ParameterOIDs: s.types})
	}
	p.bind(name, inBinary, params, e)
}

// bind writes Bind by hand so that a large value goes to the socket uncopied.
func (p *pipeline) bind(name string, inBinary bool, params [][]byte, e expectation) {
	size, format := 4+1+len(name)+1+2+2+2+2, byte(0)
	for _, param := range params {
		size += 4 + len(param)
	}
	if inBinary {
		format = 1
	}
	p.buffer = binary.BigEndian.AppendUint32(append(p.buffer, 'B'), uint32(size))
	p.buffer = append(append(append(p.buffer, 0), name...), 0, 0, 1, 0, format)
	p.buffer = binary.BigEndian.AppendUint16(p.buffer, uint16(len(params)))
	for _, param := range params {
		p.buffer = appendLength(p.buffer, param)
		p.write(param)
	}
	p.buffer = append(p.buffer, 0, 0)
	p.encode(&pgproto3.Execute{})
	p.expected = append(p.expected, e)
}

// copyData sends data to the COPY that was queued last.
func (p *pipeline) copyData(data []byte) {
	p.buffer = binary.BigEndian.AppendUint32(append(p.buffer, 'd'), uint32(4+len(data)))
	p.write(data)
}

func (p *pipeline) copyDone() { p.encode(&pgproto3.CopyDone{}) }

func (p *pipeline) encode(message pgproto3.FrontendMessage) {
	buffer, err := message.Encode(p.buffer)
	if err != nil {
		p.writeErr = err
		return
	}
	p.buffer = buffer
}

func (p *pipeline) write(data []byte) {
	if len(data) < flushAt {
		p.buffer, data = append(p.buffer, data...), nil
		if len(p.buffer) < flushAt {
			return
		}
	}
	p.transmit(data)
}

// transmit sends the buffer, and then data.
func (p *pipeline) transmit(data []byte) {
	if p.outcome == nil {
		p.outcome = make(chan outcome, 1)
		p.streaming.Store(true)
		go func(result chan<- outcome) { result <- p.read() }(p.outcome)
	}
	p.send(p.buffer)
	p.send(data)
	p.buffer = p.buffer[:0]
}

func (p *pipeline) send(data []byte) {
	// In pieces, so that a large value on a slow link does not look like a stall.
	for piece := range slices.Chunk(data, 4*flushAt) {
		if p.writeErr == nil {
			p.waiting.Store(time.Now().UnixNano())
			_, p.writeErr = p.conn.Conn().Write(piece)
		}
	}
	p.waiting.Store(0)
}

// keepWithin waits until at most n queued statements have yet to run.
func (p *pipeline) keepWithin(n int) {
	p.encode(&pgproto3.Flush{})
	p.transmit(nil)
	p.waiting.Store(time.Now().UnixNano())
	defer p.waiting.Store(0)
	for p.writeErr == nil && int64(len(p.expected)-n) > p.done.Load() {
		<-p.progress
	}
}

func (p *pipeline) report(done int) {
	p.done.Store(int64(done))
	select {
	case p.progress <- struct{}{}:
	default:
	}
}

// read collects results up to the end of the round.
func (p *pipeline) read() (o outcome) {
	defer p.report(math.MaxInt)
	for {
		message, err := p.conn.ReceiveMessage(context.Background())
		switch message := message.(type) {
		case nil:
			return outcome{counts: o.counts, err: err}
		case *pgproto3.CommandComplete:
			count, _ := strconv.Atoi(string(message.CommandTag[bytes.LastIndexByte(message.CommandTag, ' ')+1:]))
			o.counts = append(o.counts, count)
			p.report(len(o.counts))
		case *pgproto3.ErrorResponse:
			o.err = pgconn.ErrorResponseToPgError(message)
			p.report(math.MaxInt)
		case *pgproto3.ReadyForQuery:
			return o
		}
	}
}

// sync waits for all queued statements, and returns the first that went wrong.
func (p *pipeline) sync(ctx context.Context) error {
	if len(p.expected) == 0 {
		return nil
	}
	defer p.watch(ctx)()
	p.encode(&pgproto3.Sync{})
	p.send(p.buffer)
	if p.writeErr != nil {
		_ = p.conn.Conn().Close() // the end of the round will never come
	}
	p.waiting.Store(time.Now().UnixNano())
	defer p.waiting.Store(0)
	var o outcome
	if p.outcome != nil {
		o = <-p.outcome
		p.streaming.Store(false)
	} else {
		o = p.read()
	}
	expected, fresh := p.expected, p.fresh
	p.buffer, p.expected, p.fresh, p.outcome = p.buffer[:0], p.expected[:0], nil, nil
	p.done.Store(0)
	defer clear(expected)
	if o.err != nil {
		for _, sql := range fresh {
			delete(p.prepared, sql)
		}
	}
	if ctx.Err() != nil && o.err != nil {
		return context.Cause(ctx)
	}
	return p.judge(expected, o)
}

func (p *pipeline) judge(expected []expectation, o outcome) error {
	if o.err != nil && (p.conn.IsClosed() || retry.Passing(o.err)) {
		return retry.Transient(fmt.Errorf("write to the target: %w", o.err))
	}
	for i, e := range expected {
		var failure error
		switch {
		case i >= len(o.counts):
			failure = o.err
		case e.rows < 0 || e.rows == o.counts[i]:
			continue
		case e.table == nil:
			return e.otherwise
		}
		if e.table == nil {
			return failure
		}
		return &rejection{table: e.table, change: e.change, err: failure}
	}
	return o.err
}
