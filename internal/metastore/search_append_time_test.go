package metastore

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

func TestSearchByAppendTime(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic := r.topic("t", 1)
		log := topic.Logs[0]
		for _, stamp := range []int64{-1, 100, 100, -1, 100} {
			b := plain(log, 2)
			b.MaxTime = stamp
			r.write(b)
		}
		r.exec(`UPDATE extents SET appended_at = 1000 * (last_offset + 1)`) // 2000, 4000, ... 10000
		expect := func(q meta.AppendTimeQuery, want int64) {
			t.Helper()
			if got, err := r.Logs.OffsetByAppendTime(t.Context(), log, q); err != nil || got != want {
				t.Errorf("%+v: got %d, %v; want %d", q, got, err, want)
			}
		}
		expect(meta.AppendTimeQuery{Time: 0}, 0)
		expect(meta.AppendTimeQuery{Time: 4000}, 2)
		expect(meta.AppendTimeQuery{Time: 4001}, 4)
		expect(meta.AppendTimeQuery{Time: 10_001}, 10)
		expect(meta.AppendTimeQuery{Time: 2001, OnlyUnstamped: true}, 6)
		expect(meta.AppendTimeQuery{Time: 8001, OnlyUnstamped: true}, 10)

		r.write(plain(log, 2))
		expect(meta.AppendTimeQuery{Time: math.MaxInt64, Age: time.Hour}, 10) // from a client whose clock is ahead

		_, err := r.Logs.DeleteRecords(t.Context(), log, 7)
		r.ok(err)
		expect(meta.AppendTimeQuery{Time: 0}, 7)
		expect(meta.AppendTimeQuery{Time: 2001, OnlyUnstamped: true}, 7)

		r.ok(r.Topics.Delete(t.Context(), topic.ID))
		if _, err := r.Logs.OffsetByAppendTime(t.Context(), log, meta.AppendTimeQuery{}); !errors.Is(err, meta.ErrUnknownLog) {
			t.Errorf("in a deleted topic: %v", err)
		}
	})
}
