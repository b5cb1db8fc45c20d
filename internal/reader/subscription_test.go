package reader

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

const widePartitions = 300

// withSubscription subscribes to each partition of a wide topic, and lets the poll see them.
func withSubscription(t *testing.T, test func(*testing.T, *rig, *Subscription)) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		var err error
		r.topic, err = r.plane.Topics.Create(t.Context(), meta.NewTopic{Name: "wide", Partitions: widePartitions, ReplicationFactor: 1})
		r.must(err)
		s := r.Subscribe()
		defer s.Close()
		for p := range widePartitions {
			r.seek(s, p, 0)
		}
		r.wantLogs(s.Fetch(t.Context(), longPoll(r.from())), widePartitions)
		r.locates.Store(0)
		r.polledLogs.Store(0)
		test(t, r, s)
	})
}

func (r *rig) seek(s *Subscription, partition int, offset int64) {
	s.Set(meta.Range{Log: r.topic.Logs[partition], Offset: offset, MaxBytes: plenty}, int64(partition))
}

func (r *rig) wantLogs(results []Result, want int) []Result {
	r.t.Helper()
	if len(results) != want {
		r.t.Fatalf("got results for %d logs, want %d", len(results), want)
	}
	return results
}

func TestSubscriptionReadsOnlyWhatHasChanged(t *testing.T) {
	withSubscription(t, func(t *testing.T, r *rig, s *Subscription) {
		r.wantLogs(s.Fetch(t.Context(), longPoll(r.from())), 0)
		r.wantCount("lookups", &r.locates, 0)
		r.wantCount("bounds", &r.polledLogs, 0)

		r.write(100, pairs(1)...)
		r.wantRecords(r.wantLogs(s.Fetch(t.Context(), longPoll(r.from())), 1)[0], 0, 2)
		r.seek(s, 100, 2)
		r.wantLogs(s.Fetch(t.Context(), longPoll(r.from())), 0)
		r.wantCount("lookups", &r.locates, 1)
		r.wantCount("bounds", &r.polledLogs, logsPerBlock)
	})
}

func TestSubscriptionMissesNoChangeBetweenItsFetches(t *testing.T) {
	withSubscription(t, func(t *testing.T, r *rig, s *Subscription) {
		afterPoll := func() Result {
			time.Sleep(pollInterval)
			synctest.Wait()
			return r.wantLogs(s.Fetch(t.Context(), r.from()), 1)[0]
		}
		for p := widePartitions - 1; p >= 0; p -= 13 {
			r.write(p, pairs(1)...)
			r.wantRecords(afterPoll(), 0, 2)
			r.seek(s, p, 2)
		}
		r.trim(1)
		if got := afterPoll().Bounds; got.Start != 1 {
			t.Errorf("got the bounds %+v after a trim to 1", got)
		}
		r.must(r.plane.Topics.Delete(t.Context(), r.topic.ID))
		r.wantError(r.wantLogs(s.Fetch(t.Context(), longPoll(r.from())), widePartitions)[0], meta.ErrUnknownLog)
	})
}

func TestPollComparesANewCursorThoughItsBlockHasNotChangedSince(t *testing.T) {
	withSubscription(t, func(_ *testing.T, r *rig, _ *Subscription) {
		r.afterLocate = func() error {
			r.afterLocate = nil
			r.write(0, pairs(1)...)
			time.Sleep(2 * pollInterval)
			return nil
		}
		r.wantRecords(r.fetch(longPoll(r.from(0)))[0], 0, 2)
	})
}

func TestUnusedSubscriptionIsNotPolledAndCatchesUp(t *testing.T) {
	withSubscription(t, func(t *testing.T, r *rig, s *Subscription) {
		time.Sleep(watchTimeout + pollInterval)
		r.polls.Store(0)
		r.local = true
		r.write(7, pairs(1)...)
		time.Sleep(time.Minute)
		r.wantCount("polls", &r.polls, 0)
		r.wantRecords(r.wantLogs(s.Fetch(t.Context(), r.from()), widePartitions)[7], 0, 2)
	})
}

func TestSubscriptionLooksEverythingUpInANewLeaderEpoch(t *testing.T) {
	withSubscription(t, func(t *testing.T, r *rig, s *Subscription) {
		req := r.from()
		req.LeaderEpoch++
		r.wantLogs(s.Fetch(t.Context(), req), widePartitions)
		r.wantLogs(s.Fetch(t.Context(), req), 0)
	})
}

func TestIdleSubscriptionReportsAnOutageAndItsEnd(t *testing.T) {
	withSubscription(t, func(t *testing.T, r *rig, s *Subscription) {
		r.failPolls.Store(true)
		r.afterLocate = func() error { return errInjected }
		r.wantLogs(s.Fetch(t.Context(), longPoll(r.from())), 0)
		r.wantError(r.wantLogs(s.Fetch(t.Context(), r.from()), widePartitions)[0], errInjected)
		r.failPolls.Store(false)
		r.afterLocate = nil
		r.wantRecords(r.wantLogs(s.Fetch(t.Context(), r.from()), widePartitions)[0], 0, 0)
	})
}

func TestLogsOfInternalTopicsAreWatchedLikeOthers(t *testing.T) {
	withSubscription(t, func(t *testing.T, r *rig, s *Subscription) {
		internal := meta.InternalTopics()[0].Logs
		for _, log := range internal {
			s.Set(meta.Range{Log: log}, int64(log))
		}
		r.wantRecords(r.wantLogs(s.Fetch(t.Context(), longPoll(r.from())), len(internal))[0], 0, 0)
		r.wantCount("lookups", &r.locates, 1)
		r.wantCount("bounds", &r.polledLogs, int64(len(internal)))
	})
}
