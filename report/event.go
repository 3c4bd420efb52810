package report

import (
	"time"

	"github.com/pgratchet/pgratchet/identity"
)

// An Event is something that happened while a command ran. It is one of the types in this file.
type Event interface{ event() }

// Standby says that another process drives the stream, and this one waits to take over.
type Standby struct{}

// Active says that this process reaches both sides and drives the stream.
type Active struct {
	// Source and Target are the hosts in use.
	Source, Target string
}

// Committed says that a batch and its position are durable on the target.
type Committed struct {
	LSN identity.LSN
	// Changes is 0 when the position moved past others' WAL.
	Changes int
}

// A Task is a long piece of work.
type Task string

// The tasks.
const (
	TaskCopy   Task = "copy"
	TaskVerify Task = "verify"
)

// Progress reports a task, in bytes. Total is an estimate until Finished.
type Progress struct {
	Task        Task
	Done, Total int64
	Finished    bool
}

// Retrying says that a passing error interrupted the work, which goes on after Delay.
type Retrying struct {
	Err   error
	Delay time.Duration
}

// Breaker reports the circuit breaker's new state: closed, open or half-open.
type Breaker struct{ State string }

// PoolWait says that work had to wait for a connection to a side, source or target.
type PoolWait struct {
	Side string
	Wait time.Duration
}

// Promoted says that the stream has followed the source to a new timeline.
type Promoted struct{ From, To uint32 }

// BudgetWarning is a risk to the slot, or from it to the source's disk.
type BudgetWarning struct {
	// Kind is half_spent, inactive or unlimited.
	Kind    string
	Message string
	Slot    Slot
	// Left is how long the slot will last at the present rate, or 0 if unknown.
	Left time.Duration
}

// SlotLost says that the slot is gone or invalid.
type SlotLost struct {
	Err error
	// Resyncing is whether everything is now being copied again.
	Resyncing bool
}

func (Standby) event()       {}
func (Active) event()        {}
func (Committed) event()     {}
func (Progress) event()      {}
func (Retrying) event()      {}
func (Breaker) event()       {}
func (PoolWait) event()      {}
func (Promoted) event()      {}
func (BudgetWarning) event() {}
func (SlotLost) event()      {}
