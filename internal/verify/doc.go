// Package verify compares the data of two databases, and mends what differs.
// The caller puts both sides at the same point in the source's history.
//
// Each server reduces a row to a 64-bit hash of its values' exact images, and a
// table to the count and the sum of those hashes. A sum needs no order, so parts
// of a table are hashed in parallel; unlike XOR, it does not let duplicates
// cancel. The hash guards against accidents, not against an adversary, and both
// servers must have the same byte order.
//
// A table whose sums differ is read twice more, however many rows are wrong:
// once for the sums of each bucket of keys, and once to list the hashes in the
// buckets that differ. The servers sort the lists, and we merge them a page at a
// time. Apart from keys, no value leaves a server.
package verify
