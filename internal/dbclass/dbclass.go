// Package dbclass names the kinds of work that share a broker's database connections. Each
// has some that no other can take, so that none starves another.
package dbclass

import "context"

// A Class is a kind of work.
type Class int

// The classes.
const (
	Other   Class = iota // clients can queue any number of these, so no loop of the broker's may wait among them
	Commits              // and the broker's lease
	Groups
	Fetches // and the other reads that clients share, of which there are few at once
	Jobs    // and the broker's other work in the background

	// Count is the number of classes.
	Count
)

type contextKey struct{}

// With returns a context whose transactions belong to a class.
func With(ctx context.Context, class Class) context.Context {
	return context.WithValue(ctx, contextKey{}, class)
}

// Of returns the class that was given to [With], or else otherwise.
func Of(ctx context.Context, otherwise Class) Class {
	if class, ok := ctx.Value(contextKey{}).(Class); ok {
		return class
	}
	return otherwise
}
