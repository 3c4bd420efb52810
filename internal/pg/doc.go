// Package pg opens sessions that behave alike on every server, and has the
// small helpers for quoting, querying and locking that all other packages use.
//
// Every connection comes from a Host, and is pinned by session.sql before any
// caller sees it. The rest of the program relies on those settings.
package pg
