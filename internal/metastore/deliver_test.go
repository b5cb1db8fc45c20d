package metastore

import (
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
)

// delayed is a batch whose records, of 100 bytes each, wait so many seconds.
// Record i has the timestamp and the key hash i.
func delayed(log meta.LogID, seconds ...int64) meta.Batch {
	b := meta.Batch{Log: log, Records: int32(len(seconds)), ProducerID: -1}
	for i, s := range seconds {
		b.Conditionals = append(b.Conditionals, meta.ConditionalRecord{Time: int64(i), Delay: &meta.Delay{Due: meta.Due{AfterMs: s * 1000}, Size: 100, KeyHash: int64(i)}})
	}
	return b
}

func (r *rig) deliverAll() (records int) {
	r.t.Helper()
	for more := true; more; {
		delivered, err := r.Delayed.Deliver(r.t.Context(), 2)
		r.ok(err)
		records, more = records+delivered.Records, delivered.More
	}
	return records
}

func (r *rig) expectDelivery(want int) {
	r.t.Helper()
	if got := r.deliverAll(); got != want {
		r.t.Errorf("%d records were delivered, want %d", got, want)
	}
}

// pending lists delayed records in pages of two.
func (r *rig) pending(filter meta.DelayedFilter) (all []meta.DelayedRecord) {
	r.t.Helper()
	for after := new(meta.DelayedCursor); after != nil; {
		page, next, err := r.Delayed.List(r.t.Context(), filter, *after, 2)
		r.ok(err)
		all, after = append(all, page...), next
	}
	return all
}

// expectOrder checks a log of delayed records by their places in their one batch.
func (r *rig) expectOrder(log meta.LogID, want ...int32) {
	r.t.Helper()
	spans, err := r.Logs.Locate(r.t.Context(), []meta.Range{{Log: log, MaxBytes: 1 << 20}})
	r.ok(err)
	var got []int32
	for _, e := range spans[0].Extents {
		for i := range int32(e.LastOffset + 1 - e.FirstOffset) {
			got = append(got, e.Position/100+i)
		}
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the log holds records %v, want %v", got, want)
	}
}

func TestRecordsAppearOnceByDueTimeAndThenArrival(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic := r.topic("t", 1)
		log := topic.Logs[0]
		if outcome := r.write(delayed(log, 600, 300, 300, 0, 300, 900)).Outcomes[0]; outcome.Offset != -1 || outcome.Err != nil {
			t.Errorf("outcome = %+v", outcome)
		}
		r.expectDelivery(1)
		r.advance(4 * time.Minute)
		r.expectDelivery(0)
		r.advance(6 * time.Minute)
		r = r.restart()
		if first, err := r.Delayed.Deliver(t.Context(), 1); err != nil || first.Lag < 5*time.Minute || first.Pending != 4 || !first.More {
			t.Errorf("got %+v, %v", first, err)
		}
		r.expectDelivery(3)
		r.expectOrder(log, 3, 1, 2, 4, 0)
		if counts, err := r.Delayed.Count(t.Context(), topic.ID); err != nil || counts[log] != 1 {
			t.Errorf("counts = %v, %v", counts, err)
		}
	})
}

func TestADelayLongerThanTheRetentionIsKeptForAllOfItAfterwards(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1, "retention.ms", "600000").Logs[0]
		r.write(delayed(log, 3600, 3600), plain(log, 1))
		expectObjects := func(after time.Duration, want int) {
			t.Helper()
			r.advance(after)
			r.trimDue()
			r.collect()
			r.expectCount("objects", want)
		}
		expectObjects(time.Hour, 1)
		r.expectDelivery(2)
		r.expectCount("extents", 1) // the neighbours share one
		expectObjects(8*time.Minute, 1)
		r.expectBounds(log, 1, 3)
		expectObjects(time.Minute, 0)
	})
}

func TestADelayedDuplicateIsDropped(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		b := withIDs(delayed(log), 1, 1, 2)
		b.Conditionals[0].Delay, b.Conditionals[1].Delay = &meta.Delay{Size: 100}, &meta.Delay{Size: 100}
		b.Conditionals[2].Record, b.Size = 0, 100
		r.expectDuplicates(1, b)
		r.expectDelivery(1)
		r.expectBounds(log, 0, 2)
	})
}

func TestDelayedRecordsAreListedAndRescheduled(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic, other := r.topic("t", 2), r.topic("other", 1)
		r.write(delayed(topic.Logs[0], 500, 400, 300), delayed(topic.Logs[1], 200, 100), delayed(other.Logs[0], 100))
		all := r.pending(meta.DelayedFilter{Topic: topic.ID})
		if len(all) != 5 || all[0].DueAt != all[0].ProducedAt+100_000 || all[0].Extent.Object.Key == "" {
			t.Fatalf("pending = %+v", all)
		}
		for want, filter := range []meta.DelayedFilter{
			{Topic: other.ID, ID: all[0].ID},
			{Topic: topic.ID, ID: all[0].ID},
			{Topic: topic.ID, KeyHash: new(int64(1))},
			{Topic: topic.ID, Log: topic.Logs[0]},
			{Topic: topic.ID, From: all[0].DueAt, Until: all[4].DueAt},
		} {
			if got := r.pending(filter); len(got) != want {
				t.Errorf("%+v picks %d records, want %d", filter, len(got), want)
			}
		}

		if n, err := r.Delayed.Reschedule(t.Context(), all[2:], meta.Due{}); n != 3 || err != nil {
			t.Errorf("rescheduled %d, %v", n, err)
		}
		r.expectDelivery(3)
		r.expectOrder(topic.Logs[0], 0, 1, 2)
	})
}

func TestAChangeThatRacesDeliveryHasOneWinner(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic, peer := r.topic("t", 1), r.peer()
		r.write(delayed(topic.Logs[0], 0, 0, 0))
		records := r.pending(meta.DelayedFilter{Topic: topic.ID})
		r.at("delivery searched", func() {
			cancelled, err := peer.Delayed.Cancel(t.Context(), records[:1])
			r.ok(err)
			moved, err := peer.Delayed.Reschedule(t.Context(), records[1:2], meta.Due{AfterMs: 3_600_000})
			if err != nil || cancelled != 1 || moved != 1 {
				t.Errorf("before the lock, %d were cancelled and %d rescheduled, %v", cancelled, moved, err)
			}
			if other, err := peer.Delayed.Deliver(t.Context(), 10); err != nil || other.Records > 0 || other.More {
				t.Errorf("a second deliverer got %+v, %v", other, err)
			}
		})
		r.expectDelivery(1)
		r.expectOrder(topic.Logs[0], 2)

		r.advance(time.Hour)
		late := make(chan int, 1)
		r.at("delivery locked", func() {
			go func() {
				n, err := peer.Delayed.Cancel(t.Context(), records)
				if err != nil {
					t.Error(err)
				}
				late <- n
			}()
		})
		r.expectDelivery(1)
		if n := <-late; n != 0 {
			t.Errorf("after the lock, %d were cancelled", n)
		}
	})
}

func TestCancellingOrDeletingTheTopicFreesTheObjects(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic := r.topic("t", 2)
		r.write(delayed(topic.Logs[0], 900, 900))
		_, err := r.Delayed.Cancel(t.Context(), r.pending(meta.DelayedFilter{Topic: topic.ID}))
		r.ok(err)
		if keys := r.collect(); len(keys) != 1 {
			t.Errorf("cancelling freed %d objects, want 1", len(keys))
		}

		r.write(delayed(topic.Logs[0], slices.Repeat([]int64{0}, 4500)...), delayed(topic.Logs[1], 900))
		r.ok(r.Topics.Delete(t.Context(), topic.ID))
		survivor := r.topic("survivor", 1)
		r.write(delayed(survivor.Logs[0], 0, 0))
		r.expectDelivery(2)
		r.ok(r.Topics.Delete(t.Context(), survivor.ID))
		r.collect()
		r.expectNoTopicLeft()
	})
}

func TestDeliverySkipsALockedLog(t *testing.T) {
	t.Parallel()
	r := openRig(t, testenv.Postgres(t))
	logs := r.topic("t", 2).Logs
	r.write(delayed(logs[0], 0), delayed(logs[1], 0))
	r.ok(r.db.Do(t.Context(), sqldb.Write, func(tx *sqldb.Tx) error {
		lockLogs(tx, logs[1])
		r.ok(tx.Send())
		if got, err := r.Delayed.Deliver(t.Context(), 10); err != nil || got.Records != 1 || !got.More {
			t.Errorf("got %+v, %v", got, err)
		}
		return nil
	}))
	r.expectDelivery(1)
}
