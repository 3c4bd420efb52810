// Package fault defines the error that asks an operator to act.
package fault

import (
	"errors"
	"fmt"
)

// A Code names one kind of refusal. Codes are stable: scripts match on them.
type Code string

// A Refusal stops a command until an operator acts. A rerun alone never helps.
type Refusal struct { //nolint:errname // the docs and the exit status know it by this name
	Code Code `json:"code"`
	// Cause says what happened and what it means, in whole sentences.
	Cause string `json:"cause"`
	// Fix is the command, SQL or setting that mends it.
	Fix string `json:"fix"`
	// Err is the error behind the refusal, if there was one.
	Err error `json:"-"`
}

// Refuse starts a refusal. Finish it with WithFix.
func Refuse(code Code, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Cause: fmt.Sprintf(format, args...)}
}

// WithFix sets the way out and returns r.
func (r *Refusal) WithFix(format string, args ...any) *Refusal {
	r.Fix = fmt.Sprintf(format, args...)
	return r
}

// Because sets the error behind r and returns r.
func (r *Refusal) Because(err error) *Refusal {
	r.Err = err
	return r
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("%s: %s\nFix: %s", r.Code, r.Cause, r.Fix)
}

func (r *Refusal) Unwrap() error { return r.Err }

// Is reports whether err is a refusal with the given code.
func Is(err error, code Code) bool {
	r, ok := errors.AsType[*Refusal](err)
	return ok && r.Code == code
}

// A UsageError reports input that is wrong whatever the servers hold.
type UsageError struct {
	// Field is the option at fault, as the command line spells it.
	Field  string
	Reason string
}

// Usage returns a UsageError for field.
func Usage(field, format string, args ...any) *UsageError {
	return &UsageError{Field: field, Reason: fmt.Sprintf(format, args...)}
}

func (e *UsageError) Error() string { return fmt.Sprintf("invalid %s: %s", e.Field, e.Reason) }
