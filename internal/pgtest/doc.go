// Package pgtest gives tests real PostgreSQL servers, and ways to break and compare them.
//
// A server that cannot be had fails the test; nothing is skipped. These variables choose the servers:
//
//	PGRATCHET_TEST_SOURCE   the major version of sources; 18 by default
//	PGRATCHET_TEST_TARGET   the major version of targets; 18 by default
//	PGRATCHET_TEST_BACKEND  "local" binaries, the default, or "containers"
//	PGRATCHET_TEST_IMAGE    the containers' image, tagged by major version; "postgres" by default
//
// pg_dump always comes from a local install, as it does for the product.
package pgtest
