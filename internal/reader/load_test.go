package reader

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/meta"
)

func holdUntil(release <-chan struct{}) func(context.Context, string) error {
	return func(ctx context.Context, _ string) error {
		select {
		case <-release:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestLocalWritesAreServedFromMemoryUntilNewerOnesPushThemOut(t *testing.T) {
	withRig(t, Config{CacheBytes: 6000}, func(_ *testing.T, r *rig) {
		r.local = true
		for range 3 { // two fit
			r.write(0, pairs(10)...)
		}
		r.wantRecords(r.fetch(r.from(20))[0], 20, 60)
		r.wantCount("GETs", &r.gets, 0)
		r.wantRecords(r.fetch(r.from(0))[0], 0, 60)
		r.wantCount("GETs", &r.gets, 1)
	})
}

func TestAdjacentExtentsShareAGetAndABufferInTheCache(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.writeAll(pairs(1), pairs(20), pairs(3))
		for range 2 {
			results := r.fetch(r.from(0, 0, 0))
			r.wantRecords(results[0], 0, 2)
			r.wantRecords(results[1], 0, 40)
			r.wantRecords(results[2], 0, 6)
			r.wantCount("GETs", &r.gets, 1)
		}
		if got, least := r.cache.read.weight, r.gotBytes.Load(); got < least || got > 2*least {
			t.Errorf("the cache counts %d bytes for a buffer of %d", got, least)
		}
	})
}

func TestTheGapInAGetIsNotKept(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.writeAll(pairs(1), []kmsg.RecordBatch{batchtest.Values(string(make([]byte, maxGap/2)))}, pairs(3))
		for range 2 {
			results := r.fetch(r.from(0, 1, 0))
			r.wantRecords(results[0], 0, 2)
			r.wantRecords(results[2], 0, 6)
			r.wantCount("GETs", &r.gets, 1)
		}
		if got, want := r.cache.read.weight, int64(4*pairSize+2*entryOverhead); got != want {
			t.Errorf("the cache holds %d bytes, want %d", got, want)
		}
	})
}

func TestDistantExtentsAreReadApart(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		r.writeAll(pairs(1), []kmsg.RecordBatch{batchtest.Values(string(make([]byte, maxGap)))}, pairs(1))
		r.wantRecords(r.fetch(r.from(0, 1, 0))[2], 0, 2)
		r.wantCount("bytes read", &r.gotBytes, 2*pairSize)
	})
}

func TestMissesAreReadInParallelAndCachedWithinBounds(t *testing.T) {
	const objects, cacheBytes = maxGets + 4, 4000
	withRig(t, Config{CacheBytes: cacheBytes}, func(t *testing.T, r *rig) {
		for range objects {
			r.write(0, pairs(1)...)
		}
		release := make(chan struct{})
		r.beforeGet = holdUntil(release)
		answer := r.begin(t.Context(), r.from(0))
		r.wantCount("GETs", &r.gets, maxGets)
		close(release)
		r.wantRecords((<-answer)[0], 0, 2*objects)
		if got := r.cache.read.weight; got == 0 || got > cacheBytes/2 {
			t.Errorf("the cache holds %d bytes", got)
		}
	})
}

func TestConcurrentMissesShareAReadThatOutlivesItsFirstCaller(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.write(0, pairs(1)...)
		release := make(chan struct{})
		r.beforeGet = holdUntil(release)
		ctx, cancel := context.WithCancel(t.Context())
		first, second := r.begin(ctx, r.from(0)), r.begin(t.Context(), r.from(0))
		cancel()
		r.wantError((<-first)[0], context.Canceled)
		close(release)
		r.wantRecords((<-second)[0], 0, 2)
		r.wantCount("GETs", &r.gets, 1)
	})
}

func TestStoreOutageIsNotCorruption(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.write(0, pairs(1)...)
		r.beforeGet = holdUntil(nil)
		began := time.Now()
		for range 2 {
			result := r.fetch(r.from(0))[0]
			r.wantError(result, context.DeadlineExceeded)
			if errors.Is(result.Err, ErrCorrupt) {
				t.Errorf("got %v", result.Err)
			}
		}
		if took := time.Since(began); took != 2*getTimeout || len(r.logs.AtLeast(slog.LevelWarn)) != 1 {
			t.Errorf("took %v and logged:\n%s", took, &r.logs)
		}
		r.beforeGet = nil
		r.wantRecords(r.fetch(r.from(0))[0], 0, 2)
	})
}

func TestCloseCancelsReadsQuietly(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.write(0, pairs(1)...)
		r.beforeGet = holdUntil(nil)
		answer := r.begin(t.Context(), r.from(0))
		r.Close()
		r.wantError((<-answer)[0], context.Canceled)
		r.wantError(r.fetch(r.from(0))[0], errClosed)
		if r.logs.String() != "" {
			t.Errorf("logged:\n%s", &r.logs)
		}
	})
}

func TestDamageFailsLoudlyAfterTheGoodBatches(t *testing.T) {
	// The object holds offsets 2-7, in three batches from byte at on.
	for name, c := range map[string]struct {
		damage   func(object []byte, at int) []byte // nil: the object is removed
		firstBad int64
		logged   string
	}{
		"missing":       {nil, 2, "first_offset=2"},
		"empty":         {func([]byte, int) []byte { return nil }, 2, "first_offset=2"},
		"cut mid-batch": {func(o []byte, at int) []byte { return o[:at+pairSize+70] }, 4, "first_offset=4"},
		"cut between":   {func(o []byte, at int) []byte { return o[:at+2*pairSize] }, 6, "first_offset=6"},
		"changed byte":  {func(o []byte, at int) []byte { o[at+pairSize+70]++; return o }, 4, "first_offset=4"},
		"other batches": {func(o []byte, at int) []byte {
			copy(o[at:], batchtest.Encode(batchtest.Values(string(make([]byte, 32)))))
			return o
		}, 2, "other batches"},
	} {
		t.Run(name, func(t *testing.T) {
			registry := prometheus.NewRegistry()
			withRig(t, Config{Registerer: registry}, func(t *testing.T, r *rig) {
				r.writeAll(pairs(1), pairs(1))
				r.write(0, pairs(3)...)
				e, intact := r.written[0], r.object
				r.write(0, pairs(1)...)
				if r.remove(e); c.damage != nil {
					r.must(r.store.Put(t.Context(), e.Object.Key, c.damage(slices.Clone(intact), int(e.Position))))
				}

				r.wantRecords(r.fetch(r.from(0))[0], 0, c.firstBad)
				for _, offset := range []int64{c.firstBad, 7} {
					results := r.fetch(r.from(offset, 0))
					r.wantError(results[0], ErrCorrupt)
					r.wantRecords(results[1], 0, 2)
				}
				if len(r.logs.Find(slog.LevelError, e.Object.Key, c.logged, "last_offset=7")) != 1 {
					t.Errorf("logged:\n%s", &r.logs)
				}
				if n, _ := testutil.GatherAndCount(registry, "ebb_reader_corrupt_reads_total"); n != 1 || testutil.ToFloat64(r.corruptReads) != 2 {
					t.Errorf("%d metrics, counting %v", n, testutil.ToFloat64(r.corruptReads))
				}

				r.must(r.store.Put(t.Context(), e.Object.Key, intact))
				r.wantRecords(r.fetch(r.from(0))[0], 0, 10)
			})
		})
	}
}

func TestObjectOfATrimmedOrDeletedLogIsNotCorruption(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.write(0, pairs(1)...)
		r.afterLocate = func() error {
			r.trim(2)
			r.remove(r.written[0])
			return nil
		}
		result := r.fetch(r.from(0))[0]
		if r.wantError(result, meta.ErrOffsetOutOfRange); result.Bounds.Start != 2 {
			t.Errorf("got the bounds %+v", result.Bounds)
		}

		r.write(0, pairs(1)...)
		r.afterLocate = func() error {
			r.remove(r.written[0])
			return r.plane.Topics.Delete(t.Context(), r.topic.ID)
		}
		r.wantError(r.fetch(r.from(2))[0], meta.ErrUnknownLog)
		if n := testutil.ToFloat64(r.corruptReads); n != 0 || r.logs.String() != "" {
			t.Errorf("counted %v and logged:\n%s", n, &r.logs)
		}
	})
}
