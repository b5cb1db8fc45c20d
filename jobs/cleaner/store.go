package cleaner

import (
	"context"
	"time"
)

// Queue holds the objects that nothing refers to. Each call is one durable
// transaction. Several brokers may call one queue at the same time.
//
// An object is in the queue from before its upload begins, and falls due if it is not
// committed in time. Its upload can still finish after it was deleted and confirmed. So a
// commit that finds its object claimed or gone must fail and queue the key again, as must a
// writer that gives up late. Package cleanertest checks a queue against all of this.
type Queue interface {
	// Claim marks up to limit due objects for deletion, oldest first, and hides them from
	// other claims until lease has passed. An object that is marked for deletion must never
	// gain a reference again.
	Claim(ctx context.Context, limit int, lease time.Duration) (Claim, error)

	// Confirm removes claimed objects that the store has reported gone. A key that is
	// already removed is not an error. One that was queued again since its claim must
	// stay, since its upload may have followed the delete.
	Confirm(ctx context.Context, keys []string) error

	// Release ends the lease on claimed objects and puts them at the end of the
	// queue, where they can be claimed at once. They stay marked for deletion.
	Release(ctx context.Context, keys []string) error
}

// Claim is a leased part of a [Queue].
type Claim struct {
	Objects []Object
	Lag     time.Duration // how overdue the oldest of them was, by the queue's clock
	More    bool          // whether more objects are due than the limit let through
}

// Object is an object to delete.
type Object struct {
	Key    string
	Orphan bool // its write was never committed
}

// Deleter is the part of an object store that the cleaner uses.
type Deleter interface {
	// Delete removes keys, and returns the cause for each one that may still
	// exist. A key that was absent counts as removed. An error means that the
	// call failed as a whole and any of the keys may still exist. So does a cause
	// for a key that was not given.
	//
	// The cleaner backs off after such errors, and after causes with a method
	// Temporary that returns true. Any other cause delays only its own key.
	Delete(ctx context.Context, keys []string) (failed map[string]error, err error)
}
