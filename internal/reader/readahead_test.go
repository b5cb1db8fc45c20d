package reader

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
)

// bulk is a batch of one record, large enough for its fetch to read ahead.
func bulk() []kmsg.RecordBatch {
	return []kmsg.RecordBatch{batchtest.Values(string(make([]byte, minBulkBytes)))}
}

// step fetches one bulk batch of each partition, and lets the reads ahead finish.
func (r *rig) step(offsets ...int64) {
	r.t.Helper()
	req := r.from(offsets...)
	for i := range req.Ranges {
		req.Ranges[i].MaxBytes = len(batchtest.Encode(bulk()[0]))
	}
	for i, result := range r.fetch(req) {
		r.wantRecords(result, offsets[i], offsets[i]+1)
	}
	synctest.Wait()
}

func TestConsumerThatIsBehindFindsItsNextFetchesLoaded(t *testing.T) {
	const objects = 8
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		for range objects {
			r.writeAll(bulk(), bulk())
		}
		for offset := range int64(objects) {
			r.step(offset, offset)
			r.wantCount("GETs", &r.gets, min(offset+1+nextFetches, objects))
		}
	})
}

func TestReadingAheadInASmallCacheStillJoinsExtentsInOneGet(t *testing.T) {
	const extents, window = 17, 4
	size := len(batchtest.Encode(bulk()[0])) * window // of an extent, so that none joins the next
	withRig(t, Config{CacheBytes: int64(4 * window * size)}, func(_ *testing.T, r *rig) {
		whole := batchtest.Values(string(make([]byte, size-1000)))
		r.write(0, slices.Repeat([]kmsg.RecordBatch{whole}, extents)...)
		for offset := range int64(extents) {
			req := r.from(offset)
			req.Ranges[0].MaxBytes = size - 500
			r.wantRecords(r.fetch(req)[0], offset, offset+1)
			synctest.Wait()
		}
		if gets := r.gets.Load(); gets > extents/2 {
			r.t.Errorf("%d GETs for %d extents in one object", gets, extents)
		}
	})
}

func TestPartitionsThatAreOutOfStepStillShareGets(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		for range 4 {
			r.writeAll(bulk(), bulk())
		}
		for offset := range int64(4) {
			r.step(offset, min(offset+2, 3))
		}
		r.wantCount("GETs", &r.gets, 4)
	})
}

func TestReadingAheadStopsAtItsShareOfTheCacheUntilThatIsUsedOrDropped(t *testing.T) {
	withRig(t, Config{CacheBytes: 9 * minBulkBytes}, func(_ *testing.T, r *rig) { // four batches, of which three read ahead
		for range 30 {
			r.write(0, bulk()...)
		}
		for _, c := range []struct{ offset, gets int64 }{
			{0, 2}, {1, 3}, // 1 is used
			{4, 5}, {7, 7}, // 2, 5 and 8 are not, and take up the share
			{10, 8}, {13, 9},
			{16, 11}, // by now one has dropped out
		} {
			r.step(c.offset)
			r.wantCount("GETs", &r.gets, c.gets)
		}
	})
}

func TestUnusedReadAheadOutlastsWhatWasReadSinceButNotForEver(t *testing.T) {
	cache, data := newLRU(3*entryOverhead+3), make([]byte, 1)
	add := func(position int32, ahead bool) { cache.add(data, part{cacheKey{position: position}, data, ahead}) }
	add(0, true)
	for position, kept := range []bool{true, true, true, true, true, false} {
		add(int32(position+1), false)
		if cache.has(cacheKey{}) != kept {
			t.Fatalf("after %d other reads into a cache of three, it is kept: %v", position+1, !kept)
		}
	}
}

func TestASlowReadAheadHoldsUpOnlyItsOwnPartition(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		var releases [2]chan struct{}
		held := map[string]chan struct{}{}
		for partition := range releases {
			r.write(partition, bulk()...)
			r.write(partition, bulk()...)
			releases[partition] = make(chan struct{})
			held[r.written[0].Object.Key] = releases[partition]
		}
		r.beforeGet = func(ctx context.Context, key string) error {
			if release, ok := held[key]; ok {
				return holdUntil(release)(ctx, key)
			}
			return nil
		}
		r.step(0, 0)

		session, answers := r.Subscribe(), make(chan []Result, 1)
		defer session.Close()
		for i, rng := range r.from(1, 1).Ranges {
			session.Set(rng, int64(i))
		}
		fetchUntil := func(release chan struct{}) []Result {
			go func() { answers <- session.Fetch(t.Context(), r.from()) }()
			if synctest.Wait(); len(answers) > 0 {
				t.Fatal("a fetch with nothing to send did not wait")
			}
			close(release)
			return <-answers
		}
		results := fetchUntil(releases[1])
		r.wantRecords(results[0], 1, 1)
		r.wantRecords(results[1], 1, 2)

		session.Set(r.from(1, 2).Ranges[1], 1)
		r.wantRecords(fetchUntil(releases[0])[0], 1, 2)
		r.wantCount("GETs", &r.gets, 4)
	})
}

func TestDamageAheadIsReportedOnlyWhenItIsReached(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.write(0, bulk()...)
		r.write(0, bulk()...)
		r.remove(r.written[0])
		r.step(0)
		if lines := r.logs.AtLeast(slog.LevelWarn); len(lines) > 0 || r.loader.aheadBytes != 0 {
			t.Errorf("%d bytes count as read-ahead, and the log has %q", r.loader.aheadBytes, lines)
		}
		r.wantError(r.fetch(r.from(1))[0], ErrCorrupt)
	})
}

func TestExtentThatTakesManyFetchesIsReadOnceThroughAFullCache(t *testing.T) {
	const objects, batches = 20, 10
	withRig(t, Config{CacheBytes: 8 * batches * pairSize}, func(_ *testing.T, r *rig) {
		for range objects {
			r.write(0, pairs(batches)...)
		}
		for offset := int64(0); offset < 2*objects*batches; offset += 2 {
			req := r.from(offset)
			req.MaxBytes = pairSize
			r.wantRecords(r.fetch(req)[0], offset, offset+2)
		}
		r.wantCount("GETs", &r.gets, objects)
	})
}
