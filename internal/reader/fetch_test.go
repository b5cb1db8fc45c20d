package reader

import (
	"testing"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/meta"
)

func TestFetchStartsAtTheBatchThatHoldsTheOffset(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		r.write(0, pairs(3)...)
		r.write(0, pairs(2)...)
		for offset := range int64(11) {
			r.wantRecords(r.fetch(r.from(offset))[0], offset&^1, 10)
		}
		r.trim(3)
		r.wantRecords(r.fetch(r.from(3))[0], 2, 10)
		r.wantError(r.fetch(r.from(2))[0], meta.ErrOffsetOutOfRange)
		r.wantError(r.fetch(r.from(11))[0], meta.ErrOffsetOutOfRange)
	})
}

func TestBatchesCarryTheEpochAndTheAppendTime(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.write(0, batchtest.Times(5))
		r.logAppendTime = true
		r.write(0, batchtest.Times(6))
		request := r.from(0)
		request.LeaderEpoch = 7
		records := batchtest.Consume(t, r.fetch(request)[0].Records.AppendTo(nil))
		for i, want := range []int64{5, r.written[0].AppendTime} {
			if got := records[i]; got.Timestamp.UnixMilli() != want || got.LeaderEpoch != 7 || int(got.Attrs.TimestampType()) != i {
				t.Errorf("record %d is %+v, want the time %d", i, got, want)
			}
		}
	})
}

func TestByteLimits(t *testing.T) {
	withRig(t, Config{MaxResponseBytes: 9 * pairSize}, func(t *testing.T, r *rig) {
		r.writeAll(nil, pairs(3), pairs(3))
		r.writeAll(nil, pairs(3), pairs(3))
		for name, c := range map[string]struct {
			perRange, total int
			batches         [3]int64
		}{
			"request below the first batch": {plenty, 1, [3]int64{0, 1, 0}},
			"ranges below the first batch":  {1, plenty, [3]int64{0, 1, 0}},
			"zero limits":                   {0, 0, [3]int64{0, 1, 0}},
			"negative limits":               {-1, -1, [3]int64{0, 1, 0}},
			"ranges just enough":            {4 * pairSize, plenty, [3]int64{0, 4, 4}},
			"ranges a byte short":           {4*pairSize - 1, plenty, [3]int64{0, 3, 3}},
			"request shared":                {4 * pairSize, 6 * pairSize, [3]int64{0, 4, 2}},
			"the broker's cap":              {plenty, plenty, [3]int64{0, 6, 3}},
		} {
			t.Log(name)
			req := r.from(0, 0, 0)
			req.MaxBytes = c.total
			for i := range req.Ranges {
				req.Ranges[i].MaxBytes = c.perRange
			}
			for i, result := range r.fetch(req) {
				r.wantRecords(result, 0, 2*c.batches[i])
			}
		}
	})
}

func TestBatchThatDoesNotFitIsNeitherSkippedNorLoaded(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		r.write(0, pairs(1)...)
		r.write(0, batchtest.Values(string(make([]byte, 5*pairSize))))
		r.write(0, pairs(1)...)
		req := r.from(0)
		req.MaxBytes = 3 * pairSize
		r.wantRecords(r.fetch(req)[0], 0, 2)
		r.wantCount("bytes read", &r.gotBytes, pairSize)
		req.Ranges[0].Offset = 2
		r.wantRecords(r.fetch(req)[0], 2, 3)
	})
}

func TestPartitionsPastTheLimitAreNotLoaded(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		r.writeAll(pairs(2), pairs(2), pairs(2))
		req := r.from(0, 0, 0)
		req.MaxBytes = 2 * pairSize
		r.wantRecords(r.fetch(req)[0], 0, 4)
		r.wantCount("bytes read", &r.gotBytes, 2*pairSize)
	})
}

func TestOneFetchLoadsBoundedBytesAndObjects(t *testing.T) {
	req := Request{MaxBytes: plenty}
	var spans []meta.Span
	for i := range 2 * maxObjects {
		req.Ranges = append(req.Ranges, meta.Range{MaxBytes: 1})
		e := meta.Extent{Object: meta.Object{ID: meta.ObjectID(i)}, Size: 1000, LastOffset: 9}
		spans = append(spans, meta.Span{Extents: []meta.Extent{e}})
	}
	for maxLoad, want := range map[int]int{5000: 5, 1 << 30: maxObjects} {
		if extents, _ := plan(req, spans, maxLoad); len(extents) != want {
			t.Errorf("with %d bytes to load: %d extents, want %d", maxLoad, len(extents), want)
		}
	}
}

func TestControlPlaneOutageFailsEveryRange(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		r.afterLocate = func() error { return errInjected }
		results := r.fetch(r.from(0, 0))
		r.wantError(results[0], errInjected)
		r.wantError(results[1], errInjected)
	})
}
