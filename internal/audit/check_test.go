package audit

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/objectstore"
)

// healthyCluster writes these objects:
//
//	#1  orders/0 0-1 (the start is 1), orders/1 0-1
//	#2  orders/0 2-5, in two batches
//	#3  orders/0 6-7, delayed record 1 of orders/1
//	#4  audit/0 0-1
//	#5  audit/0 2, and a duplicate
//
// It returns the keys by id.
func (r *rig) healthyCluster() []string {
	orders, audit := r.topic("orders", 3), r.topic("audit", 1)
	twice := to(audit, 0)
	twice.conditionals = []meta.ConditionalRecord{{Record: 0, HasID: true}, {Record: 1, HasID: true}}
	keys := []string{
		"",
		r.write(to(orders, 0), to(orders, 1)),
		r.write(to(orders, 0), to(orders, 0)),
		r.write(to(orders, 0), to(orders, 1).after(time.Hour)),
		r.write(to(audit, 0)),
		r.write(twice),
	}
	r.trim(orders, 0, 1)
	r.purge(100)
	return keys
}

func flip(at int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[(at+len(data))%len(data)] ^= 1
		return data
	}
}

func TestDamageToTheStoreIsFound(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		keys := r.healthyCluster()
		s := r.expect(Config{Deep: true})
		if s.Partitions != 4 || s.Extents != 6 || s.Delayed != 1 || s.Objects != 5 || s.Changing+s.Foreign != 0 || s.Skipped != nil {
			t.Errorf("got %+v", s)
		}

		r.edit(keys[2], flip(6+2*batchSize-1))
		r.edit(keys[3], flip(6+batchSize+delayedSize-1))
		r.edit(keys[4], flip(-20))
		r.expect(Config{})
		for _, b := range []bounds{{}, tiny()} {
			r.expect(Config{Deep: true, bounds: b},
				"corrupt #2 orders/0 4-5:*CRC", "corrupt #3 orders/1 delayed 1:*CRC", "corrupt #4: outside its records*checksum")
		}

		r.remove(keys[1], keys[3])
		r.edit(keys[2], func(data []byte) []byte { return data[:100] })
		r.edit(keys[4], func(data []byte) []byte { return append(data, 0) })
		r.ok(r.store.Put(t.Context(), r.plane.Cluster.ID().KeyOf(meta.ObjectName{ID: 2, Nonce: 7}), nil))
		r.ok(r.store.Put(t.Context(), r.plane.Cluster.ID().KeyOf(meta.ObjectName{ID: 99, Nonce: 7}), []byte("x")))
		r.ok(r.store.Put(t.Context(), "notes.txt", nil))
		for _, b := range []bounds{{}, tiny()} {
			s := r.expect(Config{Deep: true, bounds: b},
				"missing #1 orders/0 1-1:", "missing #1 orders/1 0-1:", "missing #3 orders/0 6-7:", "missing #3 orders/1 delayed 1:",
				"unknown #2:", "unknown #99:", "wrong-size #2 orders/0 2-5:*has 100 bytes", "wrong-size #4 audit/0 0-1:")
			if s.Foreign != 1 || !slices.Equal(s.ForeignKeys, []string{"notes.txt"}) || s.Findings[Missing] != 4 {
				t.Errorf("got %+v", s)
			}
		}
	})
}

func TestDamageToTheControlPlaneIsFound(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		r.healthyCluster()
		r.exec(`CREATE TABLE old_objects AS SELECT * FROM objects`, `CREATE TABLE old_extents AS SELECT * FROM extents`,
			`CREATE TABLE old_logs AS SELECT * FROM logs`, `CREATE TABLE old_totals AS SELECT * FROM totals`)
		for damage, want := range map[string][]string{
			`UPDATE objects SET refs = 3 WHERE id = 2`:             {"ref-count #2 orders/0 2-5:*never be deleted"},
			`UPDATE objects SET refs = 1 WHERE id = 3`:             {"ref-count #3 orders/0 6-7:*too soon", "ref-count #3 orders/1 delayed 1:"},
			`INSERT INTO releases (object_id, refs) VALUES (4, 2)`: {"ref-count #4 audit/0 0-1:*count is 1 and its references are 3"},
			`DELETE FROM objects WHERE id = 3`: {
				"counter:*objects is 5", "counter:*stored_bytes", "dangling orders/0 6-7:*-3 has no row", "dangling orders/1 delayed 1:", "unknown #3:",
			},
			`UPDATE extents SET object_position = 5000 WHERE object_id = 4`: {"dangling #4 audit/0 0-1:*at 5000"},
			`DELETE FROM extents WHERE object_id = 2`: {
				"counter:*live_bytes", "gap orders/0 2-5: no extent", "ref-count #2:*no record that can be read",
			},
			`UPDATE logs SET end_offset = 9 WHERE partition_index = 2`:                   {"gap orders/2 0-8: no extent"},
			`UPDATE logs SET end_offset = 7 WHERE end_offset = 8`:                        {"gap orders/0 7-7:*the partition ends at 7"},
			`UPDATE extents SET records = 3 WHERE object_id = 3`:                         {"corrupt #3 orders/0 5-7:*count is 2, and 3", "gap orders/0 5-5:*taken"},
			`UPDATE extents SET end_position = 232 WHERE object_id = 2`:                  {"gap orders/0 2-2:*byte 78", "gap orders/0 6-6:*byte 231"},
			`UPDATE logs SET start_position = 5 WHERE end_offset = 8`:                    {"gap orders/0 1-1:*not at 5"},
			`UPDATE logs SET delayed = 1 - delayed WHERE id IN (2, 3)`:                   {"counter orders/1:*is 0, and it has 1", "counter orders/2:*is 1, and it has 0"},
			`INSERT INTO totals VALUES (99, 0, 0, 0, 1, 1, 1)`:                           {"counter:*dead_bytes is 1", "counter:*delayed is 2", "counter:*undo_bytes is 1"},
			`DELETE FROM logs WHERE end_offset = 3`:                                      {"unpurged #4 0-1:", "unpurged #5 2-2:"},
			`UPDATE logs SET start_offset = 2, start_position = 77 WHERE end_offset = 8`: {"unpurged #1 orders/0 0-1:"},
		} {
			r.exec(damage)
			r.expect(Config{Deep: true}, want...)
			r.expect(Config{Deep: true, bounds: tiny()}, want...)
			for _, table := range []string{"objects", "extents", "logs", "totals"} {
				r.exec(`DELETE FROM releases`, `DELETE FROM `+table, `INSERT INTO `+table+` SELECT * FROM old_`+table)
			}
		}
	})
}

func TestEveryPartitionIsCheckedHoweverManyAreEmpty(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		wide := r.topic("wide", 600)
		r.write(to(wide, 249), to(wide, 250), to(wide, 599))
		r.exec(`UPDATE logs SET end_offset = end_offset + 1 WHERE partition_index IN (249, 500, 599)`)
		for _, b := range []bounds{{}, tiny()} {
			if s := r.expect(Config{bounds: b}, "gap wide/249 2-2", "gap wide/500 0-0", "gap wide/599 2-2"); s.Partitions != 600 || s.Extents != 3 {
				t.Errorf("got %+v", s)
			}
		}
	})
}

func TestSumsTooLargeForOneSnapshotAreReportedAsSkipped(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.healthyCluster()
		if s := r.expect(Config{bounds: bounds{recount: 5}}); !slices.Equal(s.Skipped, []string{"live_bytes"}) {
			t.Errorf("skipped %q", s.Skipped)
		}
	})
}

func TestAListingThatIsWrongGivesNoFinding(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		keys := r.healthyCluster()
		r.expect(Config{Store: listingStore{r.store, func(info *objectstore.Info) bool {
			switch info.Key {
			case keys[1]:
				info.Size++
			case keys[2]:
				info.Key = r.plane.Cluster.ID().KeyOf(meta.ObjectName{ID: 9}) // deleted since
			}
			return info.Key != keys[3]
		}}})
	})
}

// failingStore lists nothing and can't be read.
type failingStore struct{ listingStore }

func (failingStore) Get(context.Context, string, int64, int64) ([]byte, error) {
	return nil, errors.ErrUnsupported
}

func TestAStoreThatFailsIsAnErrorAndNoFinding(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.healthyCluster()
		store := failingStore{listingStore{r.store, func(*objectstore.Info) bool { return false }}}
		s, err := Check(t.Context(), Config{Index: r.index(), Store: store, Report: func(adminapi.Finding) error { return nil }})
		if !errors.Is(err, errors.ErrUnsupported) || len(s.Findings) > 0 {
			t.Errorf("got %v, %v", s.Findings, err)
		}
	})
}

func TestOnlyOldUnknownObjectsOfThisClusterAreQueuedAndOnlyWhenAsked(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		orders := r.topic("orders", 1)
		lost, young, live := r.write(to(orders, 0)), r.write(to(orders, 0)), r.write(to(orders, 0))
		r.trim(orders, 0, 4)
		r.purge(100)
		r.clean()
		sameID, future := r.plane.Cluster.ID().KeyOf(meta.ObjectName{ID: 3}), r.plane.Cluster.ID().KeyOf(meta.ObjectName{ID: 9})
		for _, key := range []string{lost, young, sameID, future, "other-0000000000000001-1", lost + ".bak"} {
			r.ok(r.store.Put(t.Context(), key, []byte("x")))
		}
		aged := listingStore{r.store, func(info *objectstore.Info) bool {
			info.Modified = info.Modified.Add(time.Hour - MinUnknownAge)
			if info.Key != young {
				info.Modified = info.Modified.Add(-2 * time.Hour)
			}
			return true
		}}

		r.expect(Config{Store: aged}, "unknown #1:", "unknown #2:", "unknown #3:", "unknown #9:")
		r.exec(`UPDATE objects SET id = 50 WHERE id = 3`)
		r.expect(Config{Store: aged, DeleteUnknown: true}, "dangling orders/0 4-5", "missing #50:", "ref-count #50:",
			"unknown #1:*dangling", "unknown #2:*dangling", "unknown #3:*dangling", "unknown #3:*dangling", "unknown #9:*dangling")
		r.exec(`UPDATE objects SET id = 3 WHERE id = 50`)
		if deleted := r.clean(); deleted != nil {
			t.Fatalf("%q were deleted", deleted)
		}

		s := r.expect(Config{Store: aged, DeleteUnknown: true},
			"unknown #1:*queued", "unknown #2:*younger", "unknown #3:*in use", "unknown #9:*not yet given out")
		if _, err := r.store.Get(t.Context(), lost, 0, 1); err != nil || s.Queued != 1 || s.Foreign != 2 {
			t.Errorf("got %+v, and the object: %v", s, err)
		}
		if deleted := r.clean(); !slices.Equal(deleted, []string{lost}) {
			t.Errorf("%q were deleted, want only %s and never %s", deleted, lost, live)
		}
		for range 10 { // past the id of future
			r.write(to(orders, 0))
		}
		r.expect(Config{Deep: true}, "unknown #2:", "unknown #3:", "unknown #9:")
	})
}

// churn does one random piece of a cluster's work at each call.
func (r *rig) churn(random *rand.Rand) func() {
	topics := []meta.Topic{r.topic("a", 2), r.topic("b", 2)}
	pick := func() send { return to(topics[random.IntN(2)], random.Int32N(2)) }
	return func() {
		switch s, n := pick(), random.IntN(40); {
		case n < 8:
			r.write(s.after(0), s.after(0), pick(), pick().after(0))
		case n < 18:
			r.deliver(1 + random.IntN(4))
		case n < 24:
			bounds, err := r.plane.Logs.Bounds(r.t.Context(), s.topic.Logs)
			r.ok(err)
			b := bounds[s.topic.Logs[s.partition]]
			r.trim(s.topic, int(s.partition), b.End-random.Int64N(1+(b.End-b.Start)/2))
		case n < 33:
			r.purge(1 + random.IntN(8))
		case n < 39:
			r.clean()
		default:
			r.ok(r.plane.Topics.Delete(r.t.Context(), topics[0].ID))
			topics[0] = r.topic("a", 2)
		}
	}
}

func TestWorkBetweenAnyTwoStepsGivesNoFindingAndHidesNoDamage(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		idle := r.topic("idle", 1)
		r.write(to(idle, 0))
		r.remove(r.write(to(idle, 0)))
		r.exec(`UPDATE objects SET refs = 2 WHERE id = 1`)

		work, changing := r.churn(rand.New(rand.NewPCG(1, 2))), int64(0)
		for range 8 {
			s := r.expect(Config{Deep: true, Progress: func(adminapi.CheckProgress) { work() }, bounds: bounds{page: 6, window: 50}},
				"missing #2 idle/0 2-3:", "ref-count #1 idle/0 0-1:")
			changing += s.Changing
		}
		if changing == 0 {
			t.Error("no object changed while it was counted")
		}
	})
}

func TestReferencesThatMoveAtEachPointOfTheCountAreCountedOnce(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		topic := r.topic("orders", 1)
		for _, purge := range []bool{false, true} {
			for point := range 6 {
				r.write(to(topic, 0).after(0), to(topic, 0).after(0))
				calls := 0
				r.expect(Config{Progress: func(p adminapi.CheckProgress) {
					if p.Stage != "counting references" {
						return
					}
					calls++
					if calls == point+1 {
						r.deliver(2) // one extent and one release
						if purge {
							r.trim(topic, 0, -1)
							r.purge(100)
						}
					}
				}})
			}
		}
	})
}
