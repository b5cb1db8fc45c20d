// Package objectstoretest checks that an [objectstore.Store] keeps its contract, also
// when calls race, when one is cut short, and after a crash.
//
//	func TestBucket(t *testing.T) {
//		objectstoretest.Run(t, func(t *testing.T) objectstoretest.Fixture {
//			return objectstoretest.Fixture{Store: newEmptyBucket(t)}
//		})
//	}
//
// The suite writes about 1,100 objects, and 40 MB. A later release may add checks, but only
// of what the contract says already.
package objectstoretest

import (
	"context"
	"testing"

	"github.com/ebbstream/ebb/internal/conformance"
	"github.com/ebbstream/ebb/objectstore"
)

// Fixture is an empty store.
type Fixture struct {
	Store objectstore.Store

	// Restart drops whatever a crash would, and returns the store as it is opened again.
	// Leave it nil for a store in memory.
	Restart func(ctx context.Context) (objectstore.Store, error)
}

// Run checks each part of the contract in a parallel subtest, on a fixture of its own.
func Run(t *testing.T, open func(*testing.T) Fixture) { conformance.Run(t, contracts(), open) }

func contracts() []conformance.Contract[Fixture] {
	return []conformance.Contract[Fixture]{
		contract("Get returns the range, or less if the object ends first", readsAnyRange),
		contract("Get of an absent object wraps ErrNotFound", reportsAbsentObject),
		contract("the caller owns what Get returns", sharesNoResult),
		contract("Put stores an empty object", keepsEmptyObject),
		contract("Put does not change or keep data", keepsLargeObject),
		contract("Put replaces what was there", replacesObject),
		contract("a key is 1 to 200 letters, digits, '-', '_' and '.'", takesEveryValidKey),
		contract("Delete removes only the given keys, and counts an absent one as removed", deletesOnlyGivenKeys),
		contract("List yields the objects whose keys begin with the prefix", listsByPrefix),
		contract("List and Delete take any number of keys", listsAndDeletesPages),
		contract("readers never see a part of an object", showsNoPartOfRacingPuts),
		contract("a Put that is cut short stores all or nothing, and Delete removes what it left", survivesInterruptions),
		contract("a Put or a Delete that has returned outlasts a crash", survivesCrashes),
		contract("a call whose context has ended fails, or else does all its work", obeysContext),
	}
}

func contract(promise string, check func(*rig)) conformance.Contract[Fixture] {
	return conformance.Contract[Fixture]{Promise: promise, Check: func(t *conformance.T, f Fixture) { check(&rig{t, f}) }}
}
