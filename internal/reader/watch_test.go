package reader

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

const maxWait = 1050 * time.Millisecond

func longPoll(req Request) Request {
	req.MaxWait = maxWait
	return req
}

// takes checks how much of the bubble's time passes until its result is called.
func takes(t *testing.T, want time.Duration) func() {
	began := time.Now()
	return func() {
		t.Helper()
		if got := time.Since(began); got != want {
			t.Errorf("took %v, want %v", got, want)
		}
	}
}

func TestLocalCommitWakesOnlyItsLogs(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		defer takes(t, 0)()
		r.local = true
		answer := r.begin(t.Context(), longPoll(r.from(0, 0)))
		r.write(2, pairs(1)...)
		synctest.Wait()
		r.wantCount("lookups", &r.locates, 1)
		r.write(1, pairs(1)...)
		r.wantRecords((<-answer)[1], 0, 2)
	})
}

func TestCommitBetweenTheLookupAndTheWaitIsNotMissed(t *testing.T) {
	for local, delay := range map[bool]time.Duration{true: 0, false: pollInterval} {
		withRig(t, Config{}, func(t *testing.T, r *rig) {
			defer takes(t, delay)()
			r.local = local
			r.afterLocate = func() error {
				r.afterLocate = nil
				r.write(0, pairs(1)...)
				return nil
			}
			r.wantRecords(r.fetch(longPoll(r.from(0)))[0], 0, 2)
		})
	}
}

func TestWaitersShareOnePollThatStopsWithThem(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		time.Sleep(time.Minute)
		check := takes(t, maxWait)
		var answers []<-chan []Result
		for range 5 {
			answers = append(answers, r.begin(t.Context(), longPoll(r.from(0, 0))))
		}
		for _, answer := range answers {
			r.wantRecords((<-answer)[0], 0, 0)
		}
		check()
		time.Sleep(time.Minute)
		r.wantCount("polls", &r.polls, int64(maxWait/pollInterval))
		r.wantCount("lookups", &r.locates, 5)
		if n := len(r.watcher.byLog); n > 0 {
			t.Errorf("%d logs are still watched", n)
		}
	})
}

func TestFetchWaitsForMinBytes(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.local = true
		r.write(0, pairs(5)...)
		req := longPoll(r.from(8, 0)) // what lies below the offset does not count
		req.MinBytes = 3 * pairSize
		check := takes(t, maxWait)
		r.wantRecords(r.fetch(req)[0], 8, 10)
		check()

		defer takes(t, 0)()
		answer := r.begin(t.Context(), req)
		r.write(1, pairs(1)...)
		synctest.Wait()
		r.write(1, pairs(1)...)
		r.wantRecords((<-answer)[1], 0, 4)
	})
}

func TestFetchDoesNotWaitWithoutCause(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		defer takes(t, 0)()
		r.wantError(r.fetch(longPoll(r.from(0, 99)))[1], meta.ErrOffsetOutOfRange)
		req := longPoll(r.from(0))
		req.MinBytes = 0
		r.wantRecords(r.fetch(req)[0], 0, 0)
		for range 3 {
			r.write(0, pairs(1)...)
		}
		req.MinBytes, req.Ranges[0].MaxBytes = plenty, 1
		r.wantRecords(r.fetch(req)[0], 0, 2)
	})
}

func TestPollNoticesATrimAndADeletedLog(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		defer takes(t, 2*pollInterval)()
		r.write(0, pairs(1)...)
		req := longPoll(r.from(0))
		req.MinBytes = plenty
		answer := r.begin(t.Context(), req)
		r.trim(2)
		r.wantError((<-answer)[0], meta.ErrOffsetOutOfRange)
		answer = r.begin(t.Context(), longPoll(r.from(2)))
		r.must(r.plane.Topics.Delete(t.Context(), r.topic.ID))
		r.wantError((<-answer)[0], meta.ErrUnknownLog)
	})
}

func TestCancellationAndDrainEndTheWait(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		defer takes(t, 0)()
		ctx, cancel := context.WithCancel(t.Context())
		cancelled, drained := r.begin(ctx, longPoll(r.from(0))), r.begin(t.Context(), longPoll(r.from(0)))
		cancel()
		r.wantRecords((<-cancelled)[0], 0, 0)
		r.Drain()
		r.wantRecords((<-drained)[0], 0, 0)
		r.wantRecords(r.fetch(longPoll(r.from(0)))[0], 0, 0)
		r.write(0, pairs(1)...)
		r.wantRecords(r.fetch(r.from(0))[0], 0, 2)
	})
}
