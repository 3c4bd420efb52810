// Package snapshot moves a database's contents from source to target as one
// snapshot sees them: the rows of tables, whole, in parts or by key; large
// objects; and the values of sequences.
//
// Unless a function says otherwise, its source connection is inside the
// snapshot and its target connection inside a transaction that the caller
// commits. What has been done, and under which snapshot, is the caller's to
// record.
//
// A snapshot does not protect a table from TRUNCATE or from a rewrite, after
// which it reads as empty. Locking every table for the whole copy would stall
// the application's DDL for hours, so a table is locked only while it is read,
// and is first checked against the snapshot's own view of the catalog.
package snapshot
