// Package cutover stops the application's writes on the source, and says what
// the target still needs before it can take them.
//
// The fence is a statement trigger on every table, and an event trigger for DDL.
// A setting such as default_transaction_read_only would miss open sessions and
// can be turned off again; revoked privileges would miss owners and superusers;
// and locks end with the session that holds them.
//
// Creating the triggers takes a lock on each table, so it is done beforehand.
// They then consult a sequence, which is outside transactions: one setval arms
// all of them at once, for every snapshot however old.
//
// Sessions with session_replication_role = replica pass, as the reverse stream
// must. So do nextval and writes to large objects, which fire no trigger.
package cutover
