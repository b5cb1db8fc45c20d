// Package cleanertest checks that a [cleaner.Queue] keeps its contract, also when several
// brokers call it at once, when a call is cut short, and after a crash.
//
//	func TestIndex(t *testing.T) {
//		cleanertest.Run(t, func(t *testing.T) cleanertest.Fixture { ... })
//	}
//
// The suite runs on the real clock, and takes a few seconds. A later release may add
// checks, but only of what the contract says already. For a [cleaner.Deleter], see package
// objectstoretest.
package cleanertest

import (
	"context"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/conformance"
	"github.com/ebbstream/ebb/jobs/cleaner"
)

// Fixture is an empty queue, with the calls that a writer makes. They must be safe for
// concurrent use. All but Restart are required.
type Fixture struct {
	Queue cleaner.Queue

	// Reserve adds a new object, which falls due unless it is committed within ttl.
	Reserve func(ctx context.Context, ttl time.Duration) (key string, err error)
	// Commit gives an object its first reference. It fails if the queue refuses that.
	Commit func(ctx context.Context, key string) error
	// Abandon is what a writer calls whose upload or commit has failed. Have it make the
	// object due within a second.
	Abandon func(ctx context.Context, key string) error
	// Expire takes the references off a committed object, as retention does. Give the
	// queue no grace, or a second at most.
	Expire func(ctx context.Context, key string) error

	// Restart drops whatever a crash would, and returns the queue as it is opened again.
	// The other fields must then work on that. Leave it nil for a queue in memory.
	Restart func(ctx context.Context) (cleaner.Queue, error)
}

// Run checks each part of the contract in a parallel subtest, on a fixture of its own.
func Run(t *testing.T, open func(*testing.T) Fixture) { conformance.Run(t, contracts(), open) }

func contracts() []conformance.Contract[Fixture] {
	return []conformance.Contract[Fixture]{
		contract("an object that is not committed in time falls due, and no sooner", claimsOrphans),
		contract("an object is claimed only once it has no reference", claimsOnlyDead),
		contract("Claim returns up to limit objects, the oldest first, and says if there are more", claimsInOrder),
		contract("a claim hides its objects until the lease has passed, across a crash", leases),
		contract("an object that is marked for deletion never gains a reference", refusesLateCommits),
		contract("Confirm removes an object for good, and may be repeated", confirms),
		contract("Release puts an object at the end of the queue, where it can be claimed at once", releases),
		contract("an object whose upload may have followed its confirmation is queued again", requeuesAfterConfirm),
		contract("Confirm leaves an object that was queued again since its claim", requeuesBeforeConfirm),
		contract("a call that is cut short loses no object", survivesInterruptions),
		contract("of several brokers that claim at once, one gets each object", claimsOnce),
		contract("of a commit and a claim at the same time, one succeeds", commitsOrClaims),
	}
}

func contract(promise string, check func(*rig)) conformance.Contract[Fixture] {
	return conformance.Contract[Fixture]{Promise: promise, Check: func(t *conformance.T, f Fixture) {
		if f.Queue == nil || f.Reserve == nil || f.Commit == nil || f.Abandon == nil || f.Expire == nil {
			t.Fatalf("the fixture has a nil field other than Restart")
		}
		check(&rig{t, f})
	}}
}
