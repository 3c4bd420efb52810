// Package capture sets up the source: the publication, the replica identities
// that make its tables safe to publish, and the event triggers that report
// schema changes.
//
// A trigger never forwards a statement's text, which means something else in
// another session. It writes the catalog's description of what changed into a
// published table and deletes it again, so the description reaches the target
// at its exact place among the rows. Only the table's owner can write there,
// which is why it is a table and not a logical message: anyone may emit those.
//
// Two streams may share a table. Each records that it needs REPLICA IDENTITY
// FULL, and the last to let go restores what the table had.
package capture
