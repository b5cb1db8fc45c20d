package reader

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/meta"
)

func TestSearchesAgreeWithAScanFromEveryStart(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		unset := batchtest.Times(3, 8, 8)
		unset.MaxTimestamp = -1
		r.write(0, batchtest.Times(2, 9, 1), unset, batchtest.Times(7, 2))
		r.write(0, batchtest.Times(4, 7))
		r.write(0, batchtest.Times(6, 1), batchtest.Times(5, -1))
		times := []int64{2, 9, 1, 3, 8, 8, 7, 2, 4, 7, 6, 1, 5, -1}
		for start := range len(times) + 1 {
			r.trim(int64(start))
			live := times[start:]
			firstAt := func(at int64) TimedOffset {
				if i := slices.IndexFunc(live, func(t int64) bool { return t >= at }); i >= 0 {
					return TimedOffset{int64(start + i), live[i]}
				}
				return TimedOffset{-1, -1}
			}
			for at := range int64(11) {
				if got, err := r.OffsetAt(t.Context(), r.topic.Logs[0], at); err != nil || got != firstAt(at) {
					t.Errorf("start %d, time %d: got %v, %v; want %v", start, at, got, err, firstAt(at))
				}
			}
			want := firstAt(slices.Max(append([]int64{-1}, live...)))
			if got, err := r.Newest(t.Context(), r.topic.Logs[0]); err != nil || got != want {
				t.Errorf("start %d, newest: got %v, %v; want %v", start, got, err, want)
			}
		}
	})
}

func TestSearchesGoByAppendTimeWhereTheTopicDoes(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.logAppendTime = true
		r.write(0, batchtest.Times(1, 2, 3))
		r.trim(1)
		log, appended := r.topic.Logs[0], r.written[0].AppendTime
		for at, want := range map[int64]TimedOffset{3: {1, appended}, appended: {1, appended}, appended + 1: {-1, -1}} {
			if got, err := r.OffsetAt(t.Context(), log, at); err != nil || got != want {
				t.Errorf("time %d: got %v, %v; want %v", at, got, err, want)
			}
		}
		if got, err := r.Newest(t.Context(), log); err != nil || got != (TimedOffset{1, appended}) {
			t.Errorf("newest: got %v, %v", got, err)
		}
	})
}

func TestSearchFollowsAStartThatMovesUnderIt(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.write(0, batchtest.Times(5))
		expired := r.written[0]
		r.write(0, batchtest.Times(6))
		r.beforeGet = func(context.Context, string) error {
			r.trim(1)
			r.remove(expired)
			return nil
		}
		if got, err := r.OffsetAt(t.Context(), r.topic.Logs[0], 0); err != nil || got != (TimedOffset{1, 6}) {
			t.Errorf("got %v, %v", got, err)
		}
	})
}

func TestSearchReportsAMissingObjectAndADeletedLog(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.write(0, batchtest.Times(5))
		r.remove(r.written[0])
		if _, err := r.Newest(t.Context(), r.topic.Logs[0]); !errors.Is(err, ErrCorrupt) {
			t.Errorf("got %v", err)
		}
		r.must(r.plane.Topics.Delete(t.Context(), r.topic.ID))
		if _, err := r.OffsetAt(t.Context(), r.topic.Logs[0], 0); !errors.Is(err, meta.ErrUnknownLog) {
			t.Errorf("got %v", err)
		}
	})
}
