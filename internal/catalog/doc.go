// Package catalog describes a database's objects, and compares descriptions.
//
// Each kind of object has one query, in sql/. Describe runs the queries over a
// connection, and the source's event trigger runs the same text, so that a
// baseline and the events that follow it can be compared field by field.
//
// Objects are keyed by the source's OIDs and columns by number, which is what
// tells a rename from a drop. SQL text in a description is the server's own
// deparsing, true only when it was made: a later rename of something that it
// mentions leaves it stale. Names are therefore resolved through a Catalog.
package catalog
