// Package retentiontest checks that a [retention.Store] keeps its contract, also when
// several brokers call it at once, when a call is cut short, and after a crash.
//
//	func TestIndex(t *testing.T) {
//		retentiontest.Run(t, func(t *testing.T) retentiontest.Fixture { ... })
//	}
//
// The suite runs on the real clock, and takes a few seconds. A later release may add
// checks, but only of what the contract says already.
package retentiontest

import (
	"context"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/conformance"
	"github.com/ebbstream/ebb/jobs/retention"
)

// Fixture is an empty store, with the calls that a broker makes beside retention's. They
// must be safe for concurrent use. All but Restart are required.
type Fixture struct {
	Store retention.Store

	// CreateLog adds an empty log that keeps its records for maxAge.
	CreateLog func(ctx context.Context, maxAge time.Duration) (retention.LogID, error)
	// SetMaxAge replaces a log's policy.
	SetMaxAge func(ctx context.Context, log retention.LogID, maxAge time.Duration) error
	// Append commits a new object that holds a batch of size bytes for each of logs.
	Append func(ctx context.Context, size int64, logs ...retention.LogID) (key string, err error)
	// Bytes returns the size of the batches from a log's start to its end.
	Bytes func(ctx context.Context, log retention.LogID) (int64, error)
	// DeadObjects returns the keys that are queued for deletion, at least those that it
	// has not returned before. Give the store no grace, or a second at most.
	DeadObjects func(ctx context.Context) ([]string, error)

	// Restart drops whatever a crash would, and returns the store as it is opened again.
	// The other fields must then work on that. Leave it nil for a store in memory.
	Restart func(ctx context.Context) (retention.Store, error)
}

// Run checks each part of the contract in a parallel subtest, on a fixture of its own.
func Run(t *testing.T, open func(*testing.T) Fixture) { conformance.Run(t, contracts(), open) }

func contracts() []conformance.Contract[Fixture] {
	return []conformance.Contract[Fixture]{
		contract("Trim removes what the policy no longer keeps, and reports its bytes", trimsExpired),
		contract("Trim removes nothing that the policy keeps", keepsLive),
		contract("a start never moves by a policy whose replacement was acknowledged", obeysNewPolicy),
		contract("a log that is gone is no error", ignoresUnknownLog),
		contract("MarkDue makes a log due whose policy has changed", marksDue),
		contract("Due returns up to limit logs, the most overdue first, and says if there are more", listsBacklog),
		contract("a log that was trimmed is not due within the minimum interval, unless that is overridden", keepsMinInterval),
		contract("Postpone makes a due log due after the delay instead", postpones),
		contract("Purge queues an object when it loses its last reference, and no sooner", freesAtLastReference),
		contract("Purge drops about limit rows, and says if rows are left", purgesInChunks),
		contract("a trim and its rows to purge outlast a crash", survivesCrashes),
		contract("a call that is cut short does all or nothing", survivesInterruptions),
		contract("several brokers may call one store at the same time", survivesRaces),
	}
}

func contract(promise string, check func(*rig)) conformance.Contract[Fixture] {
	return conformance.Contract[Fixture]{Promise: promise, Check: func(t *conformance.T, f Fixture) {
		if f.Store == nil || f.CreateLog == nil || f.SetMaxAge == nil || f.Append == nil || f.Bytes == nil || f.DeadObjects == nil {
			t.Fatalf("the fixture has a nil field other than Restart")
		}
		check(&rig{T: t, Fixture: f, dead: map[string]bool{}})
	}}
}
