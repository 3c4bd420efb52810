package source

import (
	"bytes"
	"context"
	"encoding/binary"

	"golang.org/x/sync/semaphore"
)

// A lookahead holds the backlog route's messages, undecoded and so compact. It
// lets the source finish sending one call, and start on the next, while the
// target is still busy with the first.
type lookahead struct {
	room   *semaphore.Weighted
	blocks chan block
	// filling is the block that add appends to.
	filling []byte
}

// A block is messages, each after its length. reached is set at the end of a call.
type block struct {
	messages []byte
	reached  *SlotState
}

const (
	lookaheadBytes = 40 << 20
	blockBytes     = 256 << 10
)

func newLookahead() *lookahead {
	return &lookahead{room: semaphore.NewWeighted(lookaheadBytes), blocks: make(chan block, lookaheadBytes/blockBytes)}
}

func (b block) weight() int64 { return int64(min(max(len(b.messages), blockBytes), lookaheadBytes)) }

func (l *lookahead) add(ctx context.Context, message []byte) error {
	if size := 4 + len(message); size > cap(l.filling)-len(l.filling) {
		if err := l.send(ctx, nil); err != nil {
			return err
		}
		l.filling = make([]byte, 0, max(size, blockBytes))
	}
	l.filling = append(binary.BigEndian.AppendUint32(l.filling, uint32(len(message))), message...)
	return nil
}

// reach notes the end of a call.
func (l *lookahead) reach(ctx context.Context, slot SlotState) error { return l.send(ctx, &slot) }

func (l *lookahead) send(ctx context.Context, reached *SlotState) error {
	b := block{messages: l.filling, reached: reached}
	l.filling = nil
	if err := l.room.Acquire(ctx, b.weight()); err != nil {
		return err
	}
	l.blocks <- b // there is a place for every block that has room
	return nil
}

func (l *lookahead) close() { close(l.blocks) }

// each hands on every message, and the end of every call, until the lookahead is closed.
func (l *lookahead) each(message func([]byte) error, reached func(SlotState) error) error {
	for b := range l.blocks {
		if err := eachFramed(b.messages, message); err != nil {
			return err
		}
		if l.room.Release(b.weight()); b.reached != nil {
			if err := reached(*b.reached); err != nil {
				return err
			}
		}
	}
	return nil
}

// eachFramed calls fn with each message of b, in which a length precedes each.
func eachFramed(b []byte, fn func([]byte) error) error {
	for r := (cursor{rest: b}); len(r.rest) > 0; {
		message := r.take(int(r.uint32()))
		if r.failed {
			return errMalformed
		}
		if err := fn(message); err != nil {
			return err
		}
	}
	return nil
}

// CopyHeader begins the binary COPY format.
const CopyHeader = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"

// A rowWriter is given the value of each row of a binary COPY of one column.
// The server sends a row a message, the first one behind the header.
type rowWriter func(value []byte) error

func (w rowWriter) Write(data []byte) (int, error) {
	r := cursor{rest: bytes.TrimPrefix(data, []byte(CopyHeader))}
	fields := int16(r.uint16())
	if fields == -1 {
		return len(data), nil
	}
	value := r.take(int(r.uint32()))
	if r.failed || fields != 1 || len(r.rest) > 0 {
		return 0, errMalformed
	}
	return len(data), w(value)
}
