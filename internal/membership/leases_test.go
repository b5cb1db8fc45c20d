package membership

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/testenv"
)

func mustLease(t *testing.T, leases *Leases, id int32) meta.Broker {
	t.Helper()
	b, err := leases.Join(t.Context(), meta.Broker{ID: id, Host: "localhost", Port: 9092 + id}, time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestANewBrokerReplacesTheOneThatCrashedAtItsAddress(t *testing.T) {
	testenv.OnBothEngines(t, func(t *testing.T, dsn string) {
		leases := openLeases(t, dsn)
		crashed, other := mustLease(t, leases, 1), mustLease(t, leases, 2)
		successor, err := leases.Join(t.Context(), meta.Broker{ID: meta.AnyBrokerID, Host: crashed.Host, Port: crashed.Port}, time.Hour)
		if err != nil {
			t.Fatal(err)
		}
		if live, err := leases.Live(t.Context()); err != nil || !slices.Equal(live, []meta.Broker{other, successor}) {
			t.Errorf("live brokers = %+v, %v", live, err)
		}
	})
}

// SQLite has one writer, so this holds only on PostgreSQL.
func TestABrokerThatFreezesWhileItJoinsHoldsUpNoRenewal(t *testing.T) {
	t.Parallel()
	dsn := testenv.Postgres(t)
	joiner, other := openLeases(t, dsn), openLeases(t, dsn)
	member := mustLease(t, other, 1)
	renewed := errors.New("no renewal was tried")
	joiner.testHook = func() { _, renewed = other.Renew(t.Context(), member.Incarnation, time.Hour) }
	// A renewal that had to wait would outlast the joiner's transaction.
	mustLease(t, joiner, 2)
	if renewed != nil {
		t.Fatal(renewed)
	}
}
