package reports

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

func TestAGroupsProgressAddsUpToItsLagAndEndsAtTheLimit(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		subscriptions := func(_ string, members []byte) []string { return strings.Fields(string(members)) }
		clicks, orders, gone := r.topic("clicks", 1), r.topic("orders", 5), r.topic("gone", 1)
		for _, log := range slices.Concat(clicks.Logs, orders.Logs, gone.Logs, r.topic("unread", 1).Logs) {
			r.write(plain(log, 10))
		}
		group := r.groups("g")[0]
		r.subscribe("g", "clicks missing not\x00valid")
		for i, offset := range []int64{3, math.MaxInt64, 1, 8} {
			r.commitOffset(group, orders.Logs[i], offset)
		}
		r.commitOffset(group, gone.Logs[0], 0)
		r.ok(r.Topics.Delete(t.Context(), gone.ID))
		_, err := r.Logs.DeleteRecords(t.Context(), orders.Logs[2], 6)
		r.ok(err)
		r.ok(r.DB.Once(t.Context(), sqldb.Write, func(tx *sqldb.Tx) {
			tx.Queue(`UPDATE logs SET controls_from = 8, controls_to = 10 WHERE id = $1`, orders.Logs[3])
		}))

		want := []PartitionProgress{
			{"clicks", 0, -1, 10, 10}, {"orders", 0, 3, 10, 7}, {"orders", 1, math.MaxInt64, 10, 0},
			{"orders", 2, 1, 10, 4}, {"orders", 3, 8, 10, 0}, {"orders", 4, -1, 10, 10},
		}
		g, err := r.GroupProgress(t.Context(), "g", 2, subscriptions)
		if err != nil || g.Partial || len(g.Partitions) != len(want) || slices.ContainsFunc(want, func(p PartitionProgress) bool { return !slices.Contains(g.Partitions, p) }) {
			t.Errorf("got %+v, %v; want %v", g, err, want)
		}
		expectSummaries(r, r.groupLags, GroupLag{"g", true, 4, 31})

		if g, err = r.GroupProgress(t.Context(), "g", 1, subscriptions); err != nil || !g.Partial || !slices.Equal(g.Partitions, want[:1]) {
			t.Errorf("with a limit of 1: got %+v, %v", g, err)
		}
		if _, err = r.GroupProgress(t.Context(), "none", 1, subscriptions); !errors.Is(err, meta.ErrUnknownGroup) {
			t.Errorf("an unknown group: got %v", err)
		}
	})
}
