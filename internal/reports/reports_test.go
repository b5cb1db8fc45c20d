package reports

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// expectSummaries reads a summary in steps of each size, and in one.
func expectSummaries[Row comparable](r *rig, step func(context.Context, int64, int) ([]Row, int64, error), want ...Row) {
	r.t.Helper()
	for _, limit := range []int{1, 2, 3, 1000} {
		var all []Row
		for after, steps := int64(0), 0; after != 0 || steps == 0; steps++ {
			rows, next, err := step(r.t.Context(), after, limit)
			r.ok(err)
			if all, after = append(all, rows...), next; limit < 1000 && len(rows) > min(limit, 2) {
				r.t.Errorf("a step of %d took %v", limit, rows)
			}
		}
		if !slices.Equal(all, want) {
			r.t.Errorf("in steps of %d: got %v, want %v", limit, all, want)
		}
	}
}

// groupLags takes a group's members for the names of its topics.
func (r *rig) groupLags(ctx context.Context, after int64, limit int) ([]GroupLag, int64, error) {
	return r.GroupLags(ctx, after, limit, func(_ string, members []byte) []string { return strings.Fields(string(members)) })
}

func (r *rig) subscribe(group, topics string) {
	r.ok(r.DB.Once(r.t.Context(), sqldb.Write, func(tx *sqldb.Tx) {
		tx.Queue(`UPDATE groups SET idle_since = NULL, members = $2 WHERE name = $1`, group, []byte(topics))
	}))
}

func TestALagCountsEveryPartitionOfTheTopicsThatAGroupCommitsOrSubscribesTo(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		orders, clicks := r.topic("orders", 6), r.topic("clicks", 1)
		for _, log := range slices.Concat(orders.Logs, clicks.Logs, r.topic("unread", 1).Logs) {
			r.write(plain(log, 1000))
		}
		groups := r.groups("committed", "subscribed", "both")
		r.commitOffset(groups[0], orders.Logs[0], 3)
		r.subscribe("subscribed", "orders missing not\x00valid")
		r.commitOffset(groups[2], orders.Logs[5], 1000)
		r.subscribe("both", "orders clicks")
		expectSummaries(r, r.groupLags, GroupLag{"committed", false, 1, 5997}, GroupLag{"subscribed", true, 0, 6000}, GroupLag{"both", true, 1, 6000})
	})
}

func TestAStepOfLagsEndsAtWideTopicsAndAtLargeMembers(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		const limit = 10
		groups := r.groups("wide", "large", "last")
		r.commitOffset(groups[0], r.topic("t", limit).Logs[0], 0)
		r.subscribe("large", strings.Repeat(" ", limit*memberBytesPerRow))
		var after int64
		for _, want := range []string{"wide", "large", "last"} {
			lags, next, err := r.groupLags(t.Context(), after, limit)
			if err != nil || len(lags) != 1 || lags[0].Name != want {
				t.Fatalf("got %v, %v; want only %s", lags, err, want)
			}
			after = next
		}
	})
}

func TestSummariesCountWhatStillExistsInStepsOfAnySize(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		expectSummaries(r, r.TopicSizes)
		expectSummaries(r, r.groupLags)

		wide, gone, small := r.topic("wide", 3), r.topic("gone", 1), r.topic("small", 1)
		r.topic("empty", 2)
		r.write(plain(wide.Logs[0], 10), plain(wide.Logs[1], 10), plain(gone.Logs[0], 10), plain(small.Logs[0], 5))
		r.write(plain(wide.Logs[0], 10))
		_, err := r.Logs.DeleteRecords(t.Context(), wide.Logs[0], 10)
		r.ok(err)

		groups := r.groups("behind", "new", "ahead")
		for _, log := range []meta.LogID{wide.Logs[0], wide.Logs[1], gone.Logs[0]} {
			r.commitOffset(groups[0], log, 4)
		}
		r.commitOffset(groups[2], small.Logs[0], math.MaxInt64)
		r.ok(r.Topics.Delete(t.Context(), gone.ID))

		expectSummaries(r, r.TopicSizes, TopicSize{"wide", 3, 20, 2000, 0}, TopicSize{"small", 1, 5, 1000, 0}, TopicSize{"empty", 2, 0, 0, 0})
		expectSummaries(r, r.groupLags, GroupLag{"behind", false, 2, 16}, GroupLag{"new", false, 0, 0}, GroupLag{"ahead", false, 1, 0})
	})
}
