// Package walbudget works out, from samples of a slot, how long the source will
// go on keeping WAL for it. It does no I/O and reads no clock.
package walbudget

import (
	"fmt"
	"math"
	"time"
)

const (
	// window is how far back the rate looks: enough to span a checkpoint cycle,
	// over which the volume of WAL swings.
	window = 5 * time.Minute
	// margin is the room that a suggestion leaves for a busier hour.
	margin = 1.5
	// step is what a suggestion is rounded up to.
	step = 64 << 20
)

// A Sample is one reading of pg_replication_slots.
type Sample struct {
	At      time.Time
	WAL     uint64 // the end of the source's WAL
	Restart uint64 // restart_lsn; 0 once the slot is lost
	Status  string // wal_status
	Active  bool
	Safe    int64 // safe_wal_size, which means nothing without a limit
	Limit   int64 // max_slot_wal_keep_size in bytes; -1 is unlimited
}

// A Kind names a condition that deserves a warning.
type Kind string

// The conditions.
const (
	HalfSpent Kind = "half_spent"
	Inactive  Kind = "inactive"
	Unlimited Kind = "unlimited"
)

// A Warning is raised when its condition begins, and not again until it has cleared.
type Warning struct {
	Kind    Kind
	Message string
}

// A Report is the state of the budget after a sample.
type Report struct {
	Rate     float64       // bytes of WAL that the source writes a second
	Retained int64         // bytes of WAL that the slot holds back
	Left     time.Duration // until a slot that stood still would be lost; 0 if unknown
	Warnings []Warning
}

// A Tracker follows one slot. The zero value is ready, for one goroutine.
type Tracker struct {
	recent  []Sample // oldest first; only the first may be older than the window
	restart uint64   // the last that was known
	raised  map[Kind]bool
}

// Empty reports whether there has been no sample yet.
func (t *Tracker) Empty() bool { return len(t.recent) == 0 }

// Observe takes the next sample.
func (t *Tracker) Observe(s Sample) Report {
	if n := len(t.recent); n > 0 && s.WAL < t.recent[n-1].WAL {
		t.recent = nil // another server has taken over
	}
	t.recent = append(t.recent, s)
	for len(t.recent) > 1 && s.At.Sub(t.recent[1].At) >= window {
		t.recent = t.recent[1:]
	}
	if s.Restart != 0 {
		t.restart = s.Restart
	}

	r := Report{Retained: t.retained()}
	if first := t.recent[0]; s.At.After(first.At) {
		r.Rate = float64(s.WAL-first.WAL) / s.At.Sub(first.At).Seconds()
	}
	safe := max(s.Safe, 0)
	if s.Status == "lost" {
		safe = 0
	}
	if s.Limit >= 0 && r.Rate > 0 {
		r.Left = time.Duration(min(float64(safe)/r.Rate, math.MaxInt32) * float64(time.Second))
	}

	// A slot that hovers around the half must not warn at every crossing.
	threshold := s.Limit / 2
	if t.raised[HalfSpent] {
		threshold += s.Limit / 10
	}
	t.warn(&r, HalfSpent, s.Limit >= 0 && safe <= threshold, fmt.Sprintf(
		"the slot is lost after %s more WAL; raise max_slot_wal_keep_size, now %s, on the source", Size(safe), Size(s.Limit)))
	t.warn(&r, Inactive, !s.Active, fmt.Sprintf(
		"nothing reads the slot, which holds back %s of WAL on the source", Size(r.Retained)))
	t.warn(&r, Unlimited, s.Limit < 0,
		"max_slot_wal_keep_size is unlimited, so a stalled stream can fill the source's disk")
	return r
}

func (t *Tracker) warn(r *Report, kind Kind, holds bool, message string) {
	if holds && !t.raised[kind] {
		r.Warnings = append(r.Warnings, Warning{kind, message})
	}
	if t.raised == nil {
		t.raised = map[Kind]bool{}
	}
	t.raised[kind] = holds
}

func (t *Tracker) retained() int64 {
	end := t.recent[len(t.recent)-1].WAL
	if t.restart == 0 || end < t.restart {
		return 0
	}
	return int64(end - t.restart)
}

// Suggest returns the max_slot_wal_keep_size, in bytes, that a whole copy would
// need, given the WAL that piled up while this fraction of it was done. It
// returns 0 before the first sample.
func (t *Tracker) Suggest(fractionCopied float64) int64 {
	if t.Empty() {
		return 0
	}
	if !(fractionCopied > 0.01) { // too little to extrapolate from, or NaN
		fractionCopied = 0.01
	}
	used := t.retained()
	if last := t.recent[len(t.recent)-1]; last.Status == "lost" {
		used = max(used, last.Limit)
	}
	return Cap(float64(used) / min(fractionCopied, 1))
}

// Cap returns a round limit with room to spare for this many bytes of WAL.
func Cap(bytes float64) int64 { return max(int64(math.Ceil(bytes*margin/step)), 1) * step }

// Size writes bytes as a PostgreSQL setting, rounded up.
func Size(bytes int64) string {
	if bytes >= 10<<30 {
		return fmt.Sprintf("%dGB", (bytes+1<<30-1)>>30)
	}
	return fmt.Sprintf("%dMB", (bytes+1<<20-1)>>20)
}
