package quota

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheMostSpecificQuotaApplies(t *testing.T) {
	ann, app, each := Selector{Named, "ann"}, Selector{Named, "app"}, Selector{Scope: Default}
	order := []Entity{{ann, app}, {ann, each}, {User: ann}, {each, app}, {each, each}, {User: each}, {Client: app}, {Client: each}}
	table := Table{}
	for i, e := range order {
		table[e] = Rates{Fetch: int64(i + 1)}
	}
	for i, e := range order {
		if got := table.Find(Fetch, "ann", "app").Rate; got != int64(i+1) || i > 0 && order[i-1].Compare(e) >= 0 {
			t.Errorf("got quota %d, want %d: %v", got, i+1, e)
		}
		if got := table.Find(Produce, "ann", "app"); got != (Limit{}) {
			t.Errorf("the other direction has %v", got)
		}
		delete(table, e)
	}
}

func TestClientsShareABucketOnlyIfTheQuotaDoesNotTellThemApart(t *testing.T) {
	each := Selector{Scope: Default}
	for entity, want := range map[Entity][2]bool{{User: each}: {true, false}, {Client: each}: {false, true}, {each, each}: {}} {
		synctest.Test(t, func(t *testing.T) {
			table, m := Table{entity: {100, 100}}, NewMeter()
			m.Charge(table.Find(Produce, "ann", "app"), 1000)
			throttled := func(d Direction, user, client string) bool { return m.Charge(table.Find(d, user, client), 1) > 0 }
			if got := [2]bool{throttled(Produce, "ann", "other"), throttled(Produce, "bob", "app")}; got != want || throttled(Fetch, "ann", "app") {
				t.Errorf("%v: the same user and the same client id are throttled: %v, want %v", entity, got, want)
			}
		})
	}
}

func TestConnectionsThatWaitAsToldGetTheRateTogether(t *testing.T) {
	const rate, seconds = 1_000_000, 200
	for _, c := range []struct{ connections, request int }{{1, 1000}, {1, 5 * rate}, {20, rate / 10}} {
		synctest.Test(t, func(t *testing.T) {
			var (
				m, limit = NewMeter(), Table{{User: Selector{Scope: Default}}: {rate}}.Find(Produce, "ann", "")
				end      = time.Now().Add(seconds * time.Second)
				moved    atomic.Int64
				all      sync.WaitGroup
			)
			for range c.connections {
				all.Go(func() {
					for time.Now().Before(end) {
						moved.Add(int64(c.request))
						time.Sleep(m.Charge(limit, c.request))
					}
				})
			}
			all.Wait()
			if share := float64(moved.Load()) / rate / seconds; math.Abs(share-1) > 0.03 {
				t.Errorf("%+v got %.2f of the quota", c, share)
			}
		})
	}
}

func TestDebtsAndBucketsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, m := Table{{Client: Selector{Scope: Default}}: {10}}, NewMeter()
		for i := range maxBuckets + 100 {
			if wait := m.Charge(table.Find(Produce, "", fmt.Sprint(i)), 1<<30); wait != MaxThrottle {
				t.Fatalf("got a wait of %v", wait)
			}
		}
		if len(m.buckets) != maxBuckets+1 {
			t.Errorf("got %d buckets", len(m.buckets))
		}
		time.Sleep(MaxThrottle + burst)
		if wait := m.Charge(table.Find(Produce, "", "0"), 10); wait != 0 || len(m.buckets) != 1 {
			t.Errorf("later: got a wait of %v and %d buckets", wait, len(m.buckets))
		}
	})
}
