// Package conformancetest checks that a suite notices a broken store.
package conformancetest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/conformance"
)

// A check that notices a fault by waiting in vain gets the short timeout. The others get one that
// a busy machine does not reach.
const shortTimeout, longTimeout = 3 * time.Second, time.Minute

// Fault is a way to break a fixture of type F on purpose.
type Fault[F any] struct {
	Name     string
	Promise  string // a part of the contract that must notice
	Symptom  string // a part of the message
	TimesOut bool   // the symptom is a wait that ends in vain
	Open     func(*testing.T) F
}

// Expect fails unless each fault breaks its contract, with a message that names that.
func Expect[F any](t *testing.T, contracts []conformance.Contract[F], faults []Fault[F]) {
	for _, fault := range faults {
		t.Run(fault.Name, func(t *testing.T) {
			t.Parallel()
			i := slices.IndexFunc(contracts, func(c conformance.Contract[F]) bool { return strings.Contains(c.Promise, fault.Promise) })
			if i < 0 {
				t.Fatalf("no contract says %q", fault.Promise)
			}
			timeout := longTimeout
			if fault.TimesOut {
				timeout = shortTimeout
			}
			err := contracts[i].Verify(t.Context(), fault.Open(t), timeout)
			if err == nil || !strings.Contains(err.Error(), contracts[i].Promise) || !strings.Contains(err.Error(), fault.Symptom) {
				t.Errorf("got %v\nwant the contract %q and %q", err, contracts[i].Promise, fault.Symptom)
			}
		})
	}
}
