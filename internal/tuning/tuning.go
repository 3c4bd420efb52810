// Package tuning lets tests force the choices that the product makes by itself,
// so that every path meets every case. The knobs travel in a context because
// they are no part of the public API.
package tuning

import "context"

// A Route is a way to read changes from a slot.
type Route int

// The routes.
const (
	RouteAuto      Route = iota // SQL for a large backlog, else the walsender
	RouteWalsender              // never SQL
	RouteSQL                    // SQL for a backlog of any size, in small calls
)

// Knobs are the choices. The zero value is the product's own behaviour.
type Knobs struct {
	// Plain applies every change in order, a row at a time.
	Plain bool
	// Overlap halves every batch that can be halved, however small.
	Overlap bool
	// BatchBytes bounds the queue, and so a batch.
	BatchBytes int
	Route      Route
}

type key struct{}

// With returns a context that carries k.
func With(ctx context.Context, k Knobs) context.Context { return context.WithValue(ctx, key{}, k) }

// From returns the knobs in ctx.
func From(ctx context.Context) Knobs {
	k, _ := ctx.Value(key{}).(Knobs)
	return k
}
