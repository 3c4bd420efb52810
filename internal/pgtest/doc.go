// Package pgtest gives tests real PostgreSQL servers, and ways to break and compare them.
//
// A server that cannot be had fails the test; nothing is skipped.
package pgtest
