package verify

import (
	"fmt"
	"strings"
)

// The kinds of difference.
const (
	Missing = "missing" // only the source has the row
	Extra   = "extra"   // only the target has it
	Changed = "changed" // both have its key, with other values
)

// maxSamples bounds how many differences are named one by one.
const maxSamples = 100

// A TableResult counts the differences in one table. Without a key, a changed
// row counts as one missing and one extra.
type TableResult struct {
	Table string
	// Rows counts the source's.
	Rows    int64
	Missing int64
	Extra   int64
	Changed int64
	Samples []Sample
}

// Equal reports whether no row differs.
func (r TableResult) Equal() bool { return r.Missing+r.Extra+r.Changed == 0 }

// A Sample names a row that differs.
type Sample struct {
	Kind string
	// Key reads "(id)=(7)", or gives the row's hash if the table has no key.
	Key string
}

func (r *TableResult) add(key []string, page []mismatch) {
	for _, m := range page {
		switch m.kind() {
		case Missing:
			r.Missing++
		case Extra:
			r.Extra++
		case Changed:
			r.Changed++
		}
		if len(r.Samples) < maxSamples {
			r.Samples = append(r.Samples, Sample{m.kind(), m.either().label(key)})
		}
	}
}

func (r *row) label(key []string) string {
	if len(key) == 0 {
		return fmt.Sprintf("hash %016x", uint64(r.RowHash))
	}
	values := make([]string, len(r.Key))
	for i, value := range r.Key {
		if values[i] = "NULL"; value != nil {
			values[i] = *value
		}
	}
	return "(" + strings.Join(key, ", ") + ")=(" + strings.Join(values, ", ") + ")"
}
