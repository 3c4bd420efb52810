// Package report holds what pgratchet tells its caller: the result of each
// command, and the events on the way. The JSON forms are those of --json.
package report

import (
	"time"

	"github.com/pgratchet/pgratchet/identity"
)

// A Level says how much a Finding matters.
type Level string

// The levels, gravest first.
const (
	Blocker Level = "blocker" // sync refuses until it is mended
	Warning Level = "warning" // a risk to know of
	Change  Level = "change"  // something that sync would do to a server
)

// A Finding is one problem, or one change that sync would make.
type Finding struct {
	Level Level  `json:"level"`
	Code  string `json:"code"`
	Cause string `json:"cause"`
	Fix   string `json:"fix,omitempty"`
}

// Check is the result of a check.
type Check struct {
	// OK is whether no finding is a Blocker.
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
}

// Sync is the result of a sync, a resync or a copy.
type Sync struct {
	Name string `json:"name"`
	// AppliedLSN is the durable position. A copy has none.
	AppliedLSN identity.LSN `json:"applied_lsn,omitempty"`
	// Changes counts the row changes streamed in this run.
	Changes      int64 `json:"changes"`
	TablesCopied int64 `json:"tables_copied"`
	RowsCopied   int64 `json:"rows_copied"`
	// RolesCreated were made on the target, without login or powers.
	RolesCreated []string `json:"roles_created,omitempty"`
	// TablespacesMissing are those whose objects went to the target's default one.
	TablespacesMissing []string `json:"tablespaces_missing,omitempty"`
	// TablesLeftEmpty are unlogged, and so have no rows on the standby that was copied.
	TablesLeftEmpty []string `json:"tables_left_empty,omitempty"`
	// ViewsNotRefreshed are the materialized views whose queries failed on the target.
	ViewsNotRefreshed []string `json:"views_not_refreshed,omitempty"`
}

// Status is the state of a stream. What an unreachable side would have told is zero or nil.
type Status struct {
	Name string `json:"name"`
	ID   string `json:"id"`
	// Phase is preparing, copying, streaming, cutting_over or finished. It is
	// absent if the target has no such stream, and unknown if it cannot be reached.
	Phase string `json:"phase"`
	// Running is whether some process drives the stream.
	Running    bool         `json:"running"`
	AppliedLSN identity.LSN `json:"applied_lsn"`
	SystemID   string       `json:"system_id"`
	Timeline   uint32       `json:"timeline"`
	// LagBytes is the WAL between the position and the source's end, whichever database wrote it.
	LagBytes *int64 `json:"lag_bytes"`
	// LagSeconds is how long the target has lacked a commit of the source's: 0 if it lacks none.
	LagSeconds *float64 `json:"lag_seconds"`
	Tables     []Table  `json:"tables"`
	Slot       *Slot    `json:"slot"`
	// FollowsSchema is whether schema changes reach the target by themselves.
	FollowsSchema bool `json:"follows_schema"`
	// NotStreamed names what is copied rather than streamed, and so is sure to be current only after a cutover.
	NotStreamed []string `json:"not_streamed,omitempty"`
	// Muted names the triggers, rules and checks that are off on the target until cutover.
	Muted []string `json:"muted,omitempty"`
	// Drift lists schema differences that do not affect rows.
	Drift []Difference `json:"drift,omitempty"`
	// Skipped lists the commit LSNs of transactions left out on request.
	Skipped   []identity.LSN `json:"skipped,omitempty"`
	LastError *Failure       `json:"last_error"`
	// SourceError and TargetError say why a side could not be read.
	SourceError string `json:"source_error,omitempty"`
	TargetError string `json:"target_error,omitempty"`
}

// The phases of a Status that are not a stream's own.
const (
	PhaseAbsent  = "absent"
	PhaseUnknown = "unknown"
)

// A Table is one replicated table.
type Table struct {
	Name string `json:"name"`
	// State is ready, copying or rebuilding. Only a ready table is at AppliedLSN.
	State string `json:"state"`
}

// A Slot is the stream's replication slot, and the WAL that it may hold.
type Slot struct {
	Name   string `json:"name"`
	Active bool   `json:"active"`
	// WALStatus is PostgreSQL's, or missing if the slot is gone.
	WALStatus     string `json:"wal_status"`
	RetainedBytes int64  `json:"retained_bytes"`
	// SafeWALSize is nil, and MaxSlotWALKeepSize -1, if there is no limit. Both are in bytes.
	SafeWALSize        *int64 `json:"safe_wal_size"`
	MaxSlotWALKeepSize int64  `json:"max_slot_wal_keep_size"`
}

// A Failure is the error that last stopped a stream.
type Failure struct {
	// Code is that of a refusal, and otherwise empty.
	Code    string    `json:"code,omitempty"`
	Message string    `json:"message"`
	Fix     string    `json:"fix,omitempty"`
	At      time.Time `json:"at"`
}

// A Difference is one way in which the target's schema is not the source's.
type Difference struct {
	Object string `json:"object"`
	Detail string `json:"detail"`
}

// Verify is the result of a comparison.
type Verify struct {
	// Equal is whether nothing differs, after any repair.
	Equal bool `json:"equal"`
	// LSN is the point in the source's history that was compared. It is zero after a cutover, or with no stream.
	LSN            identity.LSN `json:"lsn,omitempty"`
	TablesCompared int          `json:"tables_compared"`
	RowsCompared   int64        `json:"rows_compared"`
	// Tables lists those that differ, or did before they were repaired.
	Tables []TableDifference `json:"tables"`
	Schema []Difference      `json:"schema"`
	// Other lists sequences and large objects, which count only after a cutover, or with no stream.
	Other []string `json:"other"`
}

// A TableDifference counts the rows that differ in one table. Without a key, a
// changed row is one missing and one extra.
type TableDifference struct {
	Table    string `json:"table"`
	Missing  int64  `json:"missing"`
	Extra    int64  `json:"extra"`
	Changed  int64  `json:"changed"`
	Repaired bool   `json:"repaired"`
	// Rows names up to 100 of them.
	Rows []RowDifference `json:"rows"`
}

// A RowDifference names a row that is missing, extra or changed on the target.
type RowDifference struct {
	Kind string `json:"kind"`
	Key  string `json:"key"`
}

// A Plan is what a cutover or a drop is about to do.
type Plan struct {
	Steps []string `json:"steps"`
	// Advice lists what could keep the application from working on the target.
	Advice []Advice `json:"advice"`
}

// Advice is one problem, and the SQL that mends it on the target.
type Advice struct {
	Problem string `json:"problem"`
	// SQL holds no password, hash or other secret.
	SQL string `json:"sql"`
}

// An Outcome is how a cutover ended.
type Outcome string

// The outcomes.
const (
	Finished Outcome = "finished" // the target is the primary
	Aborted  Outcome = "aborted"  // the fence is gone and the stream goes on
	Declined Outcome = "declined" // the plan was not confirmed, and nothing changed
)

// Cutover is the result of a cutover.
type Cutover struct {
	Outcome Outcome `json:"outcome"`
	Plan
	FinalLSN identity.LSN `json:"final_lsn,omitempty"`
	// PauseSeconds is the time from raising the fence to the target being ready for writes.
	PauseSeconds float64 `json:"pause_seconds"`
	// LateWrites describes what got past the fence. All of it is on the target.
	LateWrites []string `json:"late_writes,omitempty"`
	// Reversed is whether the opposite stream is set up.
	Reversed bool `json:"reversed"`
}

// Drop is the result of a drop.
type Drop struct {
	Name string `json:"name"`
	// ID is empty if there was no such stream.
	ID          string `json:"id"`
	FenceLifted bool   `json:"fence_lifted"`
	// OppositeKept is whether the way back stays: the opposite stream, and the fence on its target.
	OppositeKept bool `json:"opposite_kept"`
	// Unfinished is whether a copy was under way. After the first copy the target's tables may lack rows
	// and indexes; after a later one, the tables that it covered may be empty or out of date.
	Unfinished bool `json:"unfinished"`
}
