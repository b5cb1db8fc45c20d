package metastore

import (
	"slices"
	"testing"

	"github.com/ebbstream/ebb/internal/meta"
)

// The planner has last seen the table empty, as after any burst.
func TestRecordsThatAreNotDueAreReadByNeitherDeliveryNorAPageBesideThem(t *testing.T) {
	t.Parallel()
	const rows = 5000
	dsn, observer := observedPostgres(t)
	r := openRig(t, dsn)
	topic := r.topic("t", 1)
	r.write(delayed(topic.Logs[0], make([]int64, rows)...))
	_, err := r.Delayed.Deliver(t.Context(), rows)
	r.ok(err)
	r.ok(r.Close())
	_, err = observer.Exec(t.Context(), "VACUUM ANALYZE")
	r.ok(err)
	r = openRig(t, dsn)
	r.write(delayed(topic.Logs[0], slices.Repeat([]int64{3600}, rows)...))
	all, _, err := r.Delayed.List(t.Context(), meta.DelayedFilter{Topic: topic.ID}, meta.DelayedCursor{}, rows)
	r.ok(err)
	before := r.closeAndCountReads(observer)

	r = openRig(t, dsn)
	r.expectDelivery(0)
	page, _, err := r.Delayed.List(t.Context(), meta.DelayedFilter{Topic: topic.ID}, all[rows/2].Cursor(), 10)
	r.ok(err)
	_, err = r.Delayed.Reschedule(t.Context(), page[:5], meta.Due{})
	r.ok(err)
	_, err = r.Delayed.Cancel(t.Context(), page[5:])
	r.ok(err)
	r.expectDelivery(5)
	r.purgeAll()
	if reads := r.closeAndCountReads(observer)["delayed"] - before["delayed"]; reads > 100 {
		t.Errorf("%d delayed rows were read to work on 10", reads)
	}
}
