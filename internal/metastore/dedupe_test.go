package metastore

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

// withIDs gives each record of a batch an id, which is kept for an hour.
func withIDs(b meta.Batch, ids ...int) meta.Batch {
	b.Records, b.DedupeMs = int32(len(ids)), time.Hour.Milliseconds()
	for i, id := range ids {
		record := meta.ConditionalRecord{Record: int32(i), HasID: true}
		binary.BigEndian.PutUint64(record.ID[:], uint64(id))
		b.Conditionals = append(b.Conditionals, record)
	}
	return b
}

func identified(log meta.LogID, ids ...int) meta.Batch { return withIDs(plain(log, 0), ids...) }

func (r *rig) expectDuplicates(want int, batches ...meta.Batch) {
	r.t.Helper()
	if got := r.write(batches...).Duplicates; got != want {
		r.t.Errorf("%d duplicates, want %d", got, want)
	}
}

func TestADuplicateTakesNoOffset(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		logs, other := r.topic("t", 2).Logs, r.topic("other", 1).Logs[0]
		mixed := identified(logs[0], 3, 1, 4, 3)
		mixed.Conditionals[1].Time, mixed.Conditionals[2].Time = 99, 7
		committed := r.write(identified(logs[0], 1, 2), mixed, plain(logs[0], 1), identified(logs[1], 2, 4), identified(other, 1))

		var offsets []int64
		for _, outcome := range committed.Outcomes {
			r.ok(outcome.Err)
			offsets = append(offsets, outcome.Offset)
		}
		if !slices.Equal(offsets, []int64{0, -1, 4, -1, 0}) || committed.Duplicates != 4 {
			t.Errorf("offsets %v and %d duplicates", offsets, committed.Duplicates)
		}
		r.expectBounds(logs[1], 0, 0)
		spans, err := r.Logs.Locate(t.Context(), []meta.Range{{Log: logs[0], MaxBytes: 1 << 20}})
		r.ok(err)
		e := spans[0].Extents
		if len(e) != 3 || e[0].Dropped != nil || !slices.Equal(e[1].Dropped, batch.Subset{0b1010}) || e[1].LastOffset != 3 || e[1].MaxTime != 7 {
			t.Errorf("extents = %+v", e)
		}

		r.write(identified(logs[0], 1))
		if keys := r.claim(); len(keys) != 1 {
			t.Errorf("%d objects are due for deletion, want the one of duplicates only", len(keys))
		}
	})
}

func TestSequencesAdvancePastDuplicatesAndARetryIsAnsweredAlike(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		log, producer := r.topic("t", 1).Logs[0], r.producerID()
		first, second := withIDs(sequenced(log, producer, 0, 0), 1, 2), withIDs(sequenced(log, producer, 2, 0), 2, 3)
		r.expectOutcome(first, 0, nil)
		r.expectOutcome(second, -1, nil)
		r.expectDuplicates(0, first, second)
		r.expectOutcome(first, 0, nil)
		r.expectOutcome(second, -1, nil)
		r.expectOutcome(sequenced(log, producer, 4, 1), 3, nil)
	})
}

func TestAnIDWhoseWriteFailedIsNotRemembered(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		r.expectOutcome(withIDs(sequenced(log, r.producerID(), 5, 0), 1), -1, meta.ErrOutOfOrderSequence)

		object, batches := r.reserve(), []meta.Batch{identified(log, 2)}
		ctx := r.cancelAt("commit inserted ids")
		if _, err := r.Objects.Commit(ctx, object, layOut(batches), batches); !errors.Is(err, ctx.Err()) || err == nil {
			t.Fatalf("a cancelled commit gave %v", err)
		}
		r.expectDuplicates(0, identified(log, 1, 2))
	})
}

func TestAnIDKeepsTheRetentionThatItWasCommittedWith(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		lasting := func(ms int64, id int) meta.Batch {
			b := identified(log, id)
			b.DedupeMs = ms
			return b
		}
		r.write(identified(log, 1), lasting(settings.NoLimit, 2), lasting(math.MaxInt64, 3))

		// Neither the loss of its record nor a restart nor a duplicate changes that.
		_, err := r.Logs.DeleteRecords(r.t.Context(), log, -1)
		r.ok(err)
		r.collect()
		r = r.restart()
		r.advance(50 * time.Minute)
		r.expectDuplicates(1, lasting(settings.NoLimit, 1))
		r.advance(10 * time.Minute)
		r.expectDuplicates(0, identified(log, 1))
		r.expectDuplicates(3, identified(log, 1, 2, 3))
	})
}

func TestRacingCommitsStoreEachIDOnce(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		const ids = 2000
		logs := r.topic("t", 4).Logs
		var writers errgroup.Group
		for _, log := range logs {
			broker := r.peer()
			writers.Go(func() error {
				for chunk := range slices.Chunk(rand.Perm(ids), 250) {
					if _, err := broker.tryWrite(identified(log, chunk...)); err != nil {
						return err
					}
				}
				return nil
			})
		}
		r.ok(writers.Wait())
		bounds, err := r.Logs.Bounds(t.Context(), logs)
		r.ok(err)
		stored := int64(0)
		for _, b := range bounds {
			stored += b.End
		}
		if stored != ids {
			t.Errorf("%d records are stored, want %d", stored, ids)
		}
	})
}
