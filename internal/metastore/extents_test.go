package metastore

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

func TestLocateGivesTheExtentsOfARange(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		var extents []meta.Extent
		for range 5 {
			extents = append(extents, r.write(plain(log, 10)).Extents...)
		}
		for i := range extents {
			extents[i].ObjectSize = extents[i].Size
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

func TestALookupReadsExtentsInProportionToItsAnswer(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		const partitions, depth, extentBytes = 600, 40, 1000
		logs := r.topic("t", partitions).Logs
		r.fill(depth, logs...)
		lookup := func(maxBytes, behind int) meta.Lookup {
			l := meta.Lookup{MaxBytes: maxBytes, MaxExtents: 1024}
			for i, log := range logs {
				l.Ranges = append(l.Ranges, meta.Range{Log: log, Offset: depth - 1, MaxBytes: 1 << 20})
				if i < behind {
					l.Ranges[i].Offset = 0
				}
			}
			return l
		}
		for _, c := range []struct {
			name                    string
			lookups                 []meta.Lookup
			extents, first, skipped int
		}{
			{"a small answer", []meta.Lookup{lookup(1, partitions)}, minLookupExtents, 2, partitions - minLookupExtents/2},
			{"a larger one", []meta.Lookup{lookup(8*partitions*extentBytes, partitions)}, 8 * partitions, 8, 0},
			{"the largest", []meta.Lookup{lookup(1<<30, partitions)}, 16 * partitions, 16, 0},
			{"one partition behind", []meta.Lookup{lookup(1, 1)}, depth + partitions - 1, depth, 0},
			{"many in one call", slices.Repeat([]meta.Lookup{lookup(1<<30, partitions)}, 8), 4 * partitions, 4, 0},
		} {
			spans, err := r.Logs.LocateAll(t.Context(), c.lookups)
			r.ok(err)
			for _, spans := range spans {
				extents, skipped := 0, 0
				for _, span := range spans {
					if extents += len(span.Extents); span.Skipped {
						skipped++
					}
				}
				if first := len(spans[0].Extents); extents != c.extents || first != c.first || skipped != c.skipped {
					t.Errorf("%s: %d extents, %d of the first range, and %d ranges skipped; want %d, %d and %d", c.name, extents, first, skipped, c.extents, c.first, c.skipped)
				}
			}
		}
	})
}

func TestALookupOfCommittedRecordsReadsLittlePastTheStableOffset(t *testing.T) {
	t.Parallel()
	r := openRig(t, filepath.Join(t.TempDir(), "ebb.db"))
	log := r.topic("t", 1).Logs[0]
	r.write(plain(log, 1))
	open := r.transactor("open")
	pagesAfter := func(extents int) int {
		for range extents {
			open.send(log)
		}
		_, err := r.db.TakePageCount()
		r.ok(err)
		spans, err := r.Logs.Locate(t.Context(), []meta.Range{{Log: log, MaxBytes: 1 << 30, Committed: true}})
		r.ok(err)
		if len(spans[0].Extents) != 1 {
			t.Errorf("got %+v, want the extent before the transaction", spans[0])
		}
		pages, err := r.db.TakePageCount()
		r.ok(err)
		return pages
	}
	if few, many := pagesAfter(2), pagesAfter(maxSpanExtents); many > 2*few {
		t.Errorf("it read %d pages, and %d once the transaction had grown", few, many)
	}
}

func TestASearchByTimeReadsLittleMoreOfADeeperLog(t *testing.T) {
	t.Parallel()
	r := openRig(t, filepath.Join(t.TempDir(), "ebb.db"))
	pagesAt := func(depth int) int {
		log := r.topic(fmt.Sprint("depth-", depth), 1).Logs[0]
		batches := make([]meta.Batch, depth)
		for i := range batches {
			batches[i] = plain(log, 1)
			batches[i].MaxTime, batches[i].Size = int64(i), meta.MaxExtentBytes/32
		}
		for some := range slices.Chunk(batches, 5000) {
			for i := range some {
				some[i].Position = int32(len(some)-i) * some[i].Size // so that none joins the one before
			}
			object, err := r.Objects.Reserve(t.Context(), time.Minute)
			r.ok(err)
			_, err = r.Objects.Commit(t.Context(), object, 1<<30, some)
			r.ok(err)
		}
		_, err := r.db.TakePageCount()
		r.ok(err)
		at, _, err := r.Logs.ExtentAtTime(t.Context(), log, 0, int64(depth-7))
		r.ok(err)
		newest, _, err := r.Logs.NewestExtent(t.Context(), log, 0)
		r.ok(err)
		if at.FirstOffset != int64(depth-7) || newest.FirstOffset != int64(depth-1) {
			t.Errorf("found %+v and %+v in %d extents", at, newest, depth)
		}
		pages, err := r.db.TakePageCount()
		r.ok(err)
		return pages
	}
	if shallow, deep := pagesAt(2000), pagesAt(60_000); deep > 3*shallow {
		t.Errorf("it read %d pages, and %d of a log that is 30 times as deep", shallow, deep)
	}
}

func TestASearchByTimeFindsWhatTheRunningMaximumLeavesOut(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		write := func(stamps ...int64) {
			for _, stamp := range stamps {
				b := plain(log, 1)
				b.MaxTime = stamp
				r.write(b)
			}
		}
		wantSecond := func(when string) {
			at, _, err := r.Logs.ExtentAtTime(t.Context(), log, 0, 800)
			r.ok(err)
			newest, _, err := r.Logs.NewestExtent(t.Context(), log, 0)
			r.ok(err)
			if at.FirstOffset != 1 || newest.FirstOffset != 1 {
				t.Errorf("%s: found %+v and %+v", when, at, newest)
			}
		}
		r.exec(`UPDATE cluster SET format_level = 1`)
		write(100, 200, 300)
		r.exec(`UPDATE extents SET max_time = 900, running_max_time = $1 WHERE last_offset = 1`, never) // as release 1 writes it
		wantSecond("at level 1")
		r.ok(r.Cluster.Upgrade(t.Context()))
		write(400, 500)
		wantSecond("after the upgrade")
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
