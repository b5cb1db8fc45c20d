package writer

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/intake"
	"github.com/ebbstream/ebb/internal/meta"
)

func TestUploadedBatchDoesNotOvertakeAFailedOne(t *testing.T) {
	for _, idempotent := range []bool{true, false} {
		withRig(t, Config{}, func(_ *testing.T, r *rig) {
			release := make(chan struct{})
			r.onPut = r.holdFirst(release, errInjected)
			early, late := r.values(numbers(0, 16)...), r.values(numbers(17, 21)...)
			if idempotent {
				producer := r.newProducer()
				early, late = r.sequenced(producer, 0, 16), r.sequenced(producer, 17, 21)
			}
			s := r.NewStream()
			first, second := r.send(s, early), r.send(s, late)
			otherStream := r.NewStream().Append(r.t.Context(), []Append{r.to(1, r.values("other"))})
			advanceTime(interval)
			r.wantObjects(1) // the second, with the first still on its way
			close(release)
			r.wantError(first, errInjected)
			r.wantError(second, meta.ErrEarlierRequestFailed)
			r.wantOffsets(otherStream, 0)
			r.wantError(r.send(s, late), meta.ErrEarlierRequestFailed)
			r.wantStored(0)

			s = r.NewStream()
			first, second = r.send(s, early), r.send(s, late)
			r.wantOffsets(first, 0)
			r.wantOffsets(second, 17)
			r.wantStored(0, numbers(0, 21)...)
			r.wantStored(1, "other")
		})
	}
}

func TestFailedReservationDoesNotFailEarlierRequests(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		release := make(chan struct{})
		r.onPut = r.holdFirst(release, nil)
		r.onReserve = func(ctx context.Context, n int, call func(context.Context) error) error {
			if n == 2 {
				return errInjected
			}
			return call(ctx)
		}
		s := r.NewStream()
		first, second, third := r.send(s, r.values("a")), r.send(s, r.values("b")), r.send(s, r.values("c"))
		close(release)
		r.wantOffsets(first, 0)
		r.wantError(second, errInjected)
		r.wantError(third, meta.ErrEarlierRequestFailed)
		r.wantCalls("put", 0)
	})
}

func TestFailStopsOnlyLaterRequests(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		s := r.NewStream()
		r.send(s, r.values("a"))
		buffered := r.send(s, r.values("b"))
		s.Fail()
		r.wantError(r.send(s, r.values("c")), meta.ErrEarlierRequestFailed)
		r.wantOffsets(buffered, 1)
	})
}

func TestDeletedTopicFailsTheStreamAndABadSequenceDoesNot(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		s, producer, deleted := r.NewStream(), r.newProducer(), r.createTopic("doomed")
		r.wantOffsets(r.send(s, r.sequenced(producer, 0, 0)), 0)
		r.wantError(r.send(s, r.sequenced(producer, 5, 5)), meta.ErrOutOfOrderSequence)
		r.wantOffsets(r.send(s, r.sequenced(producer, 1, 1)), 1)

		buffered := s.Append(t.Context(), []Append{{Topic: deleted.Name, TopicID: deleted.UUID, Log: deleted.Logs[0], Batch: intake.Batch{Batch: r.values("x")}}})
		sameObject := r.send(s, r.values("y"))
		r.must(r.plane.Topics.Delete(t.Context(), deleted.ID))
		r.wantError(buffered, meta.ErrUnknownLog)
		r.wantError(sameObject, meta.ErrEarlierRequestFailed)
		r.wantError(r.send(s, r.values("z")), meta.ErrEarlierRequestFailed)
		r.wantStored(0, "0", "1")
		r.wantNoWarnings()
	})
}

func TestObjectOfRetriesAndRejectsIsQueuedForDeletion(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		s, producer := r.NewStream(), r.newProducer()
		r.wantOffsets(r.send(s, r.sequenced(producer, 0, 2)), 0)
		retry, reject := r.send(s, r.sequenced(producer, 0, 2)), r.send(s, r.sequenced(producer, 9, 9))
		r.wantOffsets(retry, 0)
		r.wantError(reject, meta.ErrOutOfOrderSequence)
		r.wantObjects(2)
		r.cleanOne()
		r.wantObjects(1)
		r.wantStored(0, "0", "1", "2")
	})
}

func TestObjectOfOvertakingRequestsIsQueuedForDeletion(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		release := make(chan struct{})
		r.onPut = r.holdFirst(release, errInjected)
		s := r.NewStream()
		r.send(s, r.values("a"))
		second := r.send(s, r.values("b"))
		advanceTime(interval)
		close(release)
		r.wantError(second, meta.ErrEarlierRequestFailed)
		advanceTime(0)
		r.cleanOne()
		r.wantObjects(0)
	})
}

func TestCommitWhoseReplyIsLostKeepsItsObject(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		r.onCommit = func(ctx context.Context, n int, call func(context.Context) error) error {
			if err := call(ctx); err != nil || n > 1 {
				return err
			}
			return errInjected
		}
		s, producer := r.NewStream(), r.newProducer()
		r.wantError(r.send(s, r.sequenced(producer, 0, 1)), errInjected)
		r.wantError(r.send(s, r.sequenced(producer, 2, 2)), meta.ErrEarlierRequestFailed)
		r.wantCalls("commit", 0)

		r.wantOffsets(r.send(r.NewStream(), r.sequenced(producer, 0, 1)), 0)
		r.cleanOne() // the retry's
		r.wantObjects(1)
		r.wantStored(0, "0", "1")
	})
}

func TestCommitHeldUntilItsObjectIsCleanedStoresNothing(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		release := make(chan struct{})
		r.onCommit, r.rowTTL = r.holdFirst(release, nil), time.Millisecond
		p := r.send(r.NewStream(), r.values("a"))
		r.cleanOne()
		close(release)
		r.wantError(p, meta.ErrReservationLost)
		r.wantStored(0)
		r.wantObjects(0)
	})
}

func TestUploadThatLandsAfterTheCleanerIsQueuedAgain(t *testing.T) {
	withRig(t, Config{}, func(_ *testing.T, r *rig) {
		release := make(chan struct{})
		r.onPut, r.rowTTL = r.holdFirst(release, nil), time.Millisecond
		p := r.send(r.NewStream(), r.values("a"))
		r.cleanOne()
		close(release)
		r.wantError(p, meta.ErrReservationLost)
		r.wantObjects(1)
		r.cleanOne()
		r.wantObjects(0)
	})
}

func TestNoUploadStartsAfterHalfTheTTL(t *testing.T) {
	withRig(t, Config{UploadTTL: 10 * time.Second}, func(t *testing.T, r *rig) {
		r.onReserve = func(ctx context.Context, _ int, call func(context.Context) error) error {
			defer time.Sleep(5 * time.Second)
			return call(ctx)
		}
		if o := r.send(r.NewStream(), r.values("a")).Wait(t.Context())[0]; o.Err == nil {
			t.Errorf("got %+v", o)
		}
		r.wantCalls("put")
	})
}

func TestAnUploadThatLandsAfterItsDeleteAndFailsIsDeletedAgain(t *testing.T) {
	withRig(t, Config{UploadTTL: 10 * time.Second}, func(t *testing.T, r *rig) {
		r.rowTTL = time.Millisecond
		r.onPut = func(ctx context.Context, _ int, call func(context.Context) error) error {
			time.Sleep(11 * time.Second) // frozen
			r.cleanOne()
			return errors.Join(call(t.Context()), ctx.Err())
		}
		r.wantError(r.send(r.NewStream(), r.values("a")), context.DeadlineExceeded)
		r.wantObjects(1)
		r.cleanOne()
		r.wantObjects(0)
	})
}

func TestAWriteThatFailsAfterHalfTheTTLIsAbandonedUntilThatSucceeds(t *testing.T) {
	const frozen = 7 * time.Second
	freeze := func(context.Context, int, func(context.Context) error) error {
		time.Sleep(frozen)
		return errInjected
	}
	for _, inject := range []func(*rig){func(r *rig) { r.onPut = freeze }, func(r *rig) { r.onCommit = freeze }} {
		withRig(t, Config{UploadTTL: 10 * time.Second}, func(_ *testing.T, r *rig) {
			inject(r)
			r.onAbandon = func(ctx context.Context, n int, call func(context.Context) error) error {
				if n < 3 {
					return errInjected
				}
				return call(ctx)
			}
			r.wantError(r.send(r.NewStream(), r.values("a")), errInjected)
			advanceTime(time.Minute)
			r.wantCalls("abandon", frozen, frozen+abandonRetry, frozen+2*abandonRetry)
		})
	}
}

func TestCloseNamesAnObjectThatCouldNotBeAbandoned(t *testing.T) {
	withRig(t, Config{UploadTTL: 10 * time.Second}, func(t *testing.T, r *rig) {
		r.onPut = hang
		r.onAbandon = func(context.Context, int, func(context.Context) error) error { return errInjected }
		r.wantError(r.send(r.NewStream(), r.values("a")), context.DeadlineExceeded)
		r.must(r.Close(t.Context()))
		if lines := r.logs.Find(slog.LevelWarn, "may be left in the store"); len(lines) != 1 {
			t.Errorf("logged %q, want one warning", lines)
		}
	})
}

func TestHungCallsTimeOut(t *testing.T) {
	for name, c := range map[string]struct {
		ttl, want time.Duration
		inject    func(*rig)
	}{
		"reserve":              {0, controlPlaneTimeout, func(r *rig) { r.onReserve = hang }},
		"commit":               {0, controlPlaneTimeout, func(r *rig) { r.onCommit = hang }},
		"put":                  {0, uploadTimeout, func(r *rig) { r.onPut = hang }},
		"put with a short TTL": {10 * time.Second, 5 * time.Second, func(r *rig) { r.onPut = hang }},
	} {
		withRig(t, Config{UploadTTL: c.ttl}, func(t *testing.T, r *rig) {
			c.inject(r)
			r.wantError(r.send(r.NewStream(), r.values("a")), context.DeadlineExceeded)
			if got := time.Since(r.began); got != c.want {
				t.Errorf("%s failed after %v, want %v", name, got, c.want)
			}
		})
	}
}

func TestLargerUploadGetsMoreTime(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.onPut = hang
		r.wantError(r.send(r.NewStream(), r.values(strings.Repeat("a", 2*uploadBytesPerSecond))), context.DeadlineExceeded)
		if got, want := time.Since(r.began), uploadTimeout+2*time.Second; got != want {
			t.Errorf("the upload failed after %v, want %v", got, want)
		}
	})
}

func TestFailuresAreLoggedOnceAMinute(t *testing.T) {
	withRig(t, Config{}, func(t *testing.T, r *rig) {
		r.onPut = func(context.Context, int, func(context.Context) error) error { return errInjected }
		for range 7 {
			r.wantError(r.send(r.NewStream(), r.values("a")), errInjected)
			advanceTime(10 * time.Second)
		}
		if len(r.logs.Find(slog.LevelError, errInjected.Error())) != 2 || len(r.logs.Find(slog.LevelError, "failures=6")) != 1 {
			t.Errorf("logged:\n%s", &r.logs)
		}
	})
}
