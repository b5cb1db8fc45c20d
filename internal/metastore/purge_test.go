package metastore

import (
	"errors"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/jobs/retention"
)

func TestDeleteRecordsOnlyMovesTheStartForward(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		r.write(plain(log, 4))
		r.write(plain(log, 6))
		for _, step := range []struct {
			before, start int64
			extents       int
			err           error
		}{{5, 5, 1, nil}, {3, 5, 1, nil}, {11, 5, 1, meta.ErrOffsetOutOfRange}, {-2, 5, 1, meta.ErrOffsetOutOfRange}, {-1, 10, 0, nil}} {
			start, err := r.Logs.DeleteRecords(t.Context(), log, step.before)
			if !errors.Is(err, step.err) || err == nil && start != step.start {
				t.Errorf("DeleteRecords(%d) = %d, %v", step.before, start, err)
			}
			r.expectBounds(log, step.start, 10)
			r.purgeAll()
			bounds, err := r.Logs.Bounds(t.Context(), []meta.LogID{log})
			r.ok(err)
			if got := r.count("extents"); got != step.extents || bounds[log].Bytes != int64(got)*1000 {
				t.Errorf("after DeleteRecords(%d): %d extents, bounds %+v", step.before, got, bounds[log])
			}
		}
	})
}

func TestADeepBacklogDrainsInBoundedChunksBesideAWriter(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		const partitions, objects, chunk = 100, 2000, sqlitePurgeRows
		logs := r.topic("t", partitions, "retention.ms", anHour).Logs
		r.fill(objects, logs...)
		r.advance(time.Hour)
		r.trimDue()
		r.expectBounds(logs[0], objects, objects)

		// On PostgreSQL the writer commits while a chunk is open, so it can't be
		// waiting for one. SQLite has one writer, and lets it in between chunks.
		written := 0
		write := func() {
			r.write(plain(logs[0], 1), plain(logs[partitions-1], 1))
			written++
		}
		if r.db.Postgres() {
			r.atEach("purge deleted", write)
		}
		for total := 0; total < partitions*objects; write() {
			purged, err := r.Retention.Purge(t.Context(), chunk)
			r.ok(err)
			total += purged.Rows
			if purged.Rows != chunk || purged.More != (total < partitions*objects) {
				t.Fatalf("after %d rows: %+v", total, purged)
			}
		}
		if extents, dead := r.count("extents"), r.count("objects WHERE refs = 0"); extents != 2*written || dead != objects {
			t.Errorf("%d extents and %d dead objects, want %d and %d", extents, dead, 2*written, objects)
		}
	})
}

func TestObjectsSharedByLogsThatTwoBrokersExpireAreAllFreed(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		const objects, step = 20_000, 1000
		logs := r.topic("t", 2).Logs
		r.fill(objects, logs...)
		brokers := []*rig{r, r.peer()}

		for before := int64(step); before <= objects; before += step {
			var both errgroup.Group
			for i, broker := range brokers {
				both.Go(func() error {
					_, err := broker.Logs.DeleteRecords(t.Context(), logs[i], before)
					if err == nil {
						_, err = broker.Retention.Purge(t.Context(), 2*step)
					}
					return err
				})
			}
			r.ok(both.Wait())
		}
		if freed := len(r.collect()); freed != objects || r.count("objects") != 0 {
			t.Errorf("%d objects freed and %d left", freed, r.count("objects"))
		}
	})
}

func TestThereIsOnePurgerAtATime(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic := r.topic("t", 1)
		r.fill(10, topic.Logs...)
		r.ok(r.Topics.Delete(t.Context(), topic.ID))
		peer := r.peer()
		r.at("purge deleted", func() {
			if purged, err := peer.Retention.Purge(t.Context(), 5); purged != (retention.Purged{}) || err != nil {
				t.Errorf("the second purger got %+v, %v", purged, err)
			}
		})
		r.collect()
		r.expectNoTopicLeft()
	})
}

func TestASharedObjectLivesAsLongAsItsLongestLivedTopic(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		brief := r.topic("brief", 1, "retention.ms", "1000")
		lasting := r.topic("lasting", 1, "retention.ms", "-1")
		object := r.write(plain(brief.Logs[0], 1), plain(lasting.Logs[0], 1)).Extents[0].Object

		r.advance(time.Second)
		r.trimDue()
		r.expectBounds(brief.Logs[0], 1, 1)
		if freed := r.collect(); len(freed) > 0 {
			t.Fatalf("freed %v, which a topic still needs", freed)
		}
		spans, err := r.Logs.Locate(t.Context(), []meta.Range{{Log: lasting.Logs[0]}})
		if err != nil || len(spans[0].Extents) != 1 || spans[0].Extents[0].Object != object {
			t.Errorf("Locate = %+v, %v", spans, err)
		}

		r.ok(r.Topics.Delete(t.Context(), lasting.ID))
		r.purgeAll()
		if early := r.claim(); len(early) > 0 {
			t.Errorf("%v could be claimed within the grace", early)
		}
		if freed := r.collect(); !slices.Equal(freed, []string{object.Key}) {
			t.Errorf("freed %v, want %s", freed, object.Key)
		}
	})
}

func TestATopicCreatedAgainSharesNothingWithTheDeletedOne(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		old := r.topic("t", 2, "retention.ms", "0")
		r.write(plain(old.Logs[0], 3), plain(old.Logs[1], 3))
		r.ok(r.Topics.Delete(t.Context(), old.ID))

		fresh := r.topic("t", 2)
		if got := r.write(plain(fresh.Logs[0], 2)).Outcomes[0]; got.Offset != 0 || fresh.UUID == old.UUID {
			t.Errorf("the new topic %x began with %+v", fresh.UUID, got)
		}
		r.trimDue()
		if freed := r.collect(); len(freed) != 1 || r.count("extents") != 1 {
			t.Errorf("freed %v and kept %d extents", freed, r.count("extents"))
		}
		r.expectBounds(fresh.Logs[0], 0, 2)

		r.ok(r.Topics.Delete(t.Context(), fresh.ID))
		r.collect()
		r.expectNoTopicLeft()
	})
}

func TestATopicDeletedUnderBufferedWritesLeavesNothing(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic := r.topic("t", 1, "retention.bytes", "3500")
		for range 7 {
			r.write(sequenced(topic.Logs[0], r.producerID(), 0, 1))
		}
		r.trimDue()
		r.set(meta.Policy{Topic: topic.ID}, "retention.ms", anHour)
		buffered := r.reserve()
		r.ok(r.Topics.Delete(t.Context(), topic.ID))

		committed, err := r.Objects.Commit(t.Context(), buffered, 1000, []meta.Batch{plain(topic.Logs[0], 1)})
		if err != nil || !errors.Is(committed.Outcomes[0].Err, meta.ErrUnknownLog) {
			t.Errorf("Commit = %+v, %v", committed, err)
		}
		r.trimDue()
		for more := true; more; {
			purged, err := r.Retention.Purge(t.Context(), 2)
			more = purged.More
			if err != nil || purged.Rows > 4 {
				t.Fatalf("Purge = %+v, %v", purged, err)
			}
		}
		r.collect()
		r.expectNoTopicLeft()
	})
}

func TestDeletesInOpposingOrdersDoNotDeadlockWithCommits(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		logs := r.topic("t", 2).Logs
		var all errgroup.Group
		for _, order := range [][]meta.LogID{{logs[0], logs[1]}, {logs[1], logs[0]}} {
			broker := r.peer()
			all.Go(func() (err error) {
				for i := 0; i < 40 && err == nil; i++ {
					_, err = broker.tryWrite(plain(order[0], 1), plain(order[1], 1))
				}
				return err
			})
			all.Go(func() (err error) {
				for i := 0; i < 80 && err == nil; i++ {
					_, err = broker.Logs.DeleteRecords(t.Context(), order[i%2], -1)
					if err == nil {
						_, err = broker.Retention.Purge(t.Context(), 100)
					}
				}
				return err
			})
		}
		r.ok(all.Wait())
		for _, log := range logs {
			_, err := r.Logs.DeleteRecords(t.Context(), log, -1)
			r.ok(err)
			r.expectBounds(log, 80, 80)
		}
		if freed := len(r.collect()); freed != 80 {
			t.Errorf("freed %d objects of 80", freed)
		}
	})
}
