package snapshot

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// CodeSequenceRejected refuses a value that the target's sequence cannot hold.
const CodeSequenceRejected fault.Code = "sequence_rejected"

// A Name is the unquoted name of a sequence.
type Name struct{ Schema, Name string }

// A Sequence is the state of a sequence.
type Sequence struct {
	Schema, Name string
	LastValue    int64
	// IsCalled is false if LastValue has yet to be handed out.
	IsCalled bool
	// AtLeast says never to move the target's sequence back: it may serve other columns too.
	AtLeast bool
}

// sequencesAtOnce bounds the replies in flight and the locks held.
const sequencesAtOnce = 500

// ReadSequences returns the present state of those sequences that still exist,
// but for the unlogged ones of a standby.
// source must not be in a transaction, which a missing one would abort.
func ReadSequences(ctx context.Context, source *pgx.Conn, names []Name) ([]Sequence, error) {
	var sequences []Sequence
	for page := range slices.Chunk(names, sequencesAtOnce) {
		read, err := readSequences(ctx, source, page)
		if err != nil {
			return nil, fmt.Errorf("read sequences: %w", err)
		}
		sequences = append(sequences, read...)
	}
	return sequences, nil
}

func readSequences(ctx context.Context, source *pgx.Conn, names []Name) ([]Sequence, error) {
	pipeline := source.PgConn().StartPipeline(ctx)
	defer pipeline.Close() // a second Close does nothing
	for _, name := range names {
		pipeline.SendQueryParams("SELECT last_value, is_called FROM "+pg.Ident(name.Schema, name.Name), nil, nil, nil, nil)
		pipeline.SendPipelineSync() // a transaction each, so that one failure spoils no other
	}
	if err := pipeline.Flush(); err != nil {
		return nil, err
	}
	var sequences []Sequence
	for _, name := range names {
		result, err := pipeline.GetResults()
		if reader, ok := result.(*pgconn.ResultReader); ok {
			s := Sequence{Schema: name.Schema, Name: name.Name}
			_, err = pgx.ForEachRow(pgx.RowsFromResultReader(source.TypeMap(), reader), []any{&s.LastValue, &s.IsCalled}, func() error {
				sequences = append(sequences, s)
				return nil
			})
		}
		if state := pg.State(err); err != nil && state != pgerrcode.UndefinedTable && state != pgerrcode.FeatureNotSupported {
			return nil, err
		}
		if _, err := pipeline.GetResults(); err != nil { // the sync
			return nil, err
		}
	}
	return sequences, pipeline.Close()
}

//go:embed feeds.sql
var feedsSQL string

// Counterparts returns, for the source's sequences, those of other names that
// feed the same columns on the target. A table that the user made may have such.
func Counterparts(ctx context.Context, source, target *pgx.Conn) (map[Name][]Name, error) {
	type feed struct{ Schema, Name, TableSchema, Table, Column string }
	theirs, err := pg.Collect[feed](ctx, target, feedsSQL)
	if err != nil {
		return nil, fmt.Errorf("read sequences: %w", err)
	}
	feeding := map[string][]Name{}
	for _, f := range theirs {
		column := pg.Ident(f.TableSchema, f.Table, f.Column)
		feeding[column] = append(feeding[column], Name{f.Schema, f.Name})
	}
	ours, err := pg.Collect[feed](ctx, source, feedsSQL)
	if err != nil {
		return nil, fmt.Errorf("read sequences: %w", err)
	}
	counterparts := map[Name][]Name{}
	for _, f := range ours {
		name := Name{f.Schema, f.Name}
		if others := feeding[pg.Ident(f.TableSchema, f.Table, f.Column)]; !slices.Contains(others, name) {
			counterparts[name] = append(counterparts[name], others...)
		}
	}
	return counterparts, nil
}

//go:embed setval.sql
var setvalSQL string

// WriteSequences sets those sequences that the target has. One that has been
// called is put headroom steps further on, or half way to its bound if that is
// nearer: the rest is the application's.
func WriteSequences(ctx context.Context, target *pgx.Conn, sequences []Sequence, headroom int64) error {
	for page := range slices.Chunk(sequences, sequencesAtOnce) {
		names, values := make([]string, len(page)), make([]int64, len(page))
		called, atLeast := make([]bool, len(page)), make([]bool, len(page))
		for i, s := range page {
			names[i], values[i], called[i], atLeast[i] = pg.Ident(s.Schema, s.Name), s.LastValue, s.IsCalled, s.AtLeast
		}
		err := pg.Exec(ctx, target, setvalSQL, names, values, called, headroom, atLeast)
		if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == pgerrcode.NumericValueOutOfRange {
			return fault.Refuse(CodeSequenceRejected, "A sequence on the target cannot hold the source's value: %s.", e.Message).
				WithFix("widen it on the target with ALTER SEQUENCE").Because(err)
		} else if ok && e.Code == pgerrcode.InsufficientPrivilege {
			return fault.Refuse(CodePrivilege, "The target does not let us set a sequence: %s.", e.Message).
				WithFix("on the target, GRANT ALL on it to the role in --target").Because(err)
		} else if err != nil {
			return fmt.Errorf("set sequences: %w", err)
		}
	}
	return nil
}
