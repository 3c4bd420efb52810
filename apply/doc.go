// Package apply writes a stream of changes to the target, exactly once.
//
// A batch is a run of whole source transactions. It commits in one target
// transaction together with the position after it, so no crash can part the two.
// A batch ends when the target is free: an idle stream adds no delay, and a
// backlog makes large batches. A transaction too large for memory is written in
// chunks, still inside one target transaction. A large batch may be cut into two
// that overlap; see overlap.go.
//
// There are two paths. The set-based one collapses a table's changes to one net
// change a row, and writes them with a DELETE, an UPDATE and a COPY. It reorders,
// which a second unique index can object to, and it cannot say which row failed.
// The plain one applies changes in order, a row at a time. Every statement's row
// count is checked, and whatever the set-based path fails at is undone and tried
// again in the source's order, at last on the plain one. Only the plain path's verdict is a conflict.
//
// Rows are told apart by the bytes of their replica identity, not by SQL
// equality. That is exact: the source sends the old identity whenever its bytes
// change, so a row keeps the bytes by which it was last seen.
//
// Values pass through unparsed. The target's own input functions and assignment
// casts read them, so one that does not fit is an error and never truncated.
package apply
