// Package schema makes the target's schema follow the source's.
//
// A Follower holds the last description of every source object, stored on the
// target in the same transaction as the stream's position. An event brings new
// descriptions, and the DDL is derived from the difference: first drops, then
// renames, then a plan of small steps. A step that fails is tried again after
// the others, which stands in for a model of every dependency between objects.
//
// A table that cannot be brought into shape stops the stream. Any other failure
// cannot affect rows, so it is logged and shows as drift.
//
// Code attached to a table has already run on the source and must not run
// again, so it is muted until Release. A check is muted in place, by a constant
// that short-circuits it: the server then keeps it current through renames and
// drops, as no saved text could be.
//
// Every method that takes a connection runs in the caller's open transaction.
// If that rolls back, the Follower is void and must be loaded again.
package schema
