package metastore

import (
	"testing"

	"github.com/ebbstream/ebb/internal/meta"
)

func TestBoundsChecksumIsNewAfterEachChangeInItsRange(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		doomed, kept := r.topic("doomed", 1), r.topic("kept", 3)
		ranges := []meta.LogIDRange{{First: doomed.Logs[0], Last: kept.Logs[1]}, {First: kept.Logs[2], Last: kept.Logs[2]}}
		appendTo := func(log meta.LogID) { r.write(meta.Batch{Log: log, Size: 100, Records: 1, ProducerID: -1}) }
		changed, unchanged := map[int64]bool{}, map[int64]bool{}
		for step, change := range []func(){
			func() {},
			func() { appendTo(kept.Logs[1]) },
			func() {
				_, err := r.Logs.DeleteRecords(t.Context(), kept.Logs[1], 1)
				r.ok(err)
			},
			func() { appendTo(doomed.Logs[0]) },
			func() { r.ok(r.Topics.Delete(t.Context(), doomed.ID)) },
			func() { appendTo(kept.Logs[0]) },
		} {
			change()
			checksums, err := r.Logs.BoundsChecksums(t.Context(), ranges)
			r.ok(err)
			changed[checksums[0]], unchanged[checksums[1]] = true, true
			if len(changed) != step+1 || len(unchanged) != 1 {
				t.Fatalf("after step %d the checksums have been %v and %v", step, changed, unchanged)
			}
		}
	})
}
