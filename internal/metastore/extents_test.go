package metastore

import (
	"errors"
	"reflect"
	"testing"

	"github.com/ebbstream/ebb/internal/meta"
)

func TestLocateGivesTheExtentsOfARange(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		var extents []meta.Extent
		for range 5 {
			extents = append(extents, r.write(plain(log, 10)).Extents...)
		}
		_, err := r.Logs.DeleteRecords(t.Context(), log, 12)
		r.ok(err)

		for _, c := range []struct {
			meta.Range
			want, ahead []meta.Extent
			err         error
		}{
			{meta.Range{Log: log, Offset: 20, MaxBytes: 0, AheadBytes: 0}, extents[2:3], nil, nil},
			{meta.Range{Log: log, Offset: 20, MaxBytes: 1001, AheadBytes: 0}, extents[2:4], nil, nil},
			{meta.Range{Log: log, Offset: 19, MaxBytes: 1000, AheadBytes: 0}, extents[1:3], nil, nil},
			{meta.Range{Log: log, Offset: 12, MaxBytes: 1 << 20, AheadBytes: 0}, extents[1:], nil, nil},
			{meta.Range{Log: log, Offset: 19, MaxBytes: 1000, AheadBytes: 1}, extents[1:3], extents[3:4], nil},
			{meta.Range{Log: log, Offset: 20, MaxBytes: 1, AheadBytes: 1 << 20}, extents[2:3], extents[3:], nil},
			{meta.Range{Log: log, Offset: 50, MaxBytes: 1000, AheadBytes: 0}, nil, nil, nil},
			{meta.Range{Log: log, Offset: 11, MaxBytes: 1000, AheadBytes: 0}, nil, nil, meta.ErrOffsetOutOfRange},
			{meta.Range{Log: log, Offset: 51, MaxBytes: 1000, AheadBytes: 0}, nil, nil, meta.ErrOffsetOutOfRange},
			{meta.Range{Log: log + 1, Offset: 0, MaxBytes: 1000, AheadBytes: 0}, nil, nil, meta.ErrUnknownLog},
		} {
			spans, err := r.Logs.Locate(t.Context(), []meta.Range{c.Range})
			r.ok(err)
			if got := spans[0]; !errors.Is(got.Err, c.err) || !reflect.DeepEqual(got.Extents, c.want) || !reflect.DeepEqual(got.Ahead, c.ahead) ||
				c.Log == log && got.Bounds != (meta.Bounds{Start: 12, End: 50, Bytes: 4000}) {
				t.Errorf("%+v: got %+v", c.Range, got)
			}
		}
	})
}

func TestLocateKeepsRangesApartAndBoundsEach(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		logs := r.topic("t", 3).Logs
		for range maxSpanExtents + 2 {
			r.write(plain(logs[0], 1), plain(logs[1], 1))
		}
		ranges := []meta.Range{{Log: logs[1], Offset: 1, MaxBytes: 1 << 30, AheadBytes: 0}, {Log: logs[2], Offset: 0, MaxBytes: 1, AheadBytes: 0}, {Log: logs[0], Offset: 7, MaxBytes: 2000, AheadBytes: 0}, {Log: logs[1], Offset: maxSpanExtents, MaxBytes: 1 << 30, AheadBytes: 0}}
		spans, err := r.Logs.Locate(t.Context(), ranges)
		r.ok(err)
		for i, want := range []int{maxSpanExtents, 0, 2, 2} {
			if got := len(spans[i].Extents); got != want {
				t.Errorf("%+v: %d extents, want %d", ranges[i], got, want)
			}
			for n, e := range spans[i].Extents {
				if e.Log != ranges[i].Log || e.FirstOffset != ranges[i].Offset+int64(n) {
					t.Errorf("%+v: extent %d is %+v", ranges[i], n, e)
				}
			}
		}
	})
}

func TestSearchesByTimeCopeWithTimesOutOfOrder(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		for _, stamp := range []int64{900, 100, 500, 200, 500} {
			b := plain(log, 1)
			b.MaxTime = stamp
			r.write(b)
		}
		offset := func(e meta.Extent, found bool, err error) int64 {
			r.ok(err)
			if !found {
				return -1
			}
			return e.FirstOffset
		}
		got := [...]int64{
			offset(r.Logs.ExtentAtTime(t.Context(), log, 0, 200)),
			offset(r.Logs.ExtentAtTime(t.Context(), log, 1, 200)),
			offset(r.Logs.ExtentAtTime(t.Context(), log, 1, 501)),
			offset(r.Logs.NewestExtent(t.Context(), log, 0)),
			offset(r.Logs.NewestExtent(t.Context(), log, 1)),
			offset(r.Logs.NewestExtent(t.Context(), log, 5)),
		}
		if want := [...]int64{0, 2, -1, 0, 2, -1}; got != want {
			t.Errorf("offsets %v, want %v", got, want)
		}
	})
}
