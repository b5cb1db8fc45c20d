package metastore

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/testenv"
)

func (r *rig) producerID() int64 {
	r.t.Helper()
	id, err := r.Cluster.NewProducerID(r.t.Context())
	r.ok(err)
	return id
}

func sequenced(log meta.LogID, producer int64, sequence, records int32) meta.Batch {
	b := plain(log, records)
	b.ProducerID, b.BaseSequence = producer, sequence
	return b
}

// expectOutcome writes one batch, and checks its offset or its error.
func (r *rig) expectOutcome(b meta.Batch, offset int64, want error) {
	r.t.Helper()
	if got := r.write(b).Outcomes[0]; got.Offset != offset || !errors.Is(got.Err, want) {
		r.t.Errorf("epoch %d, sequence %d: got %+v, want offset %d and error %v", b.ProducerEpoch, b.BaseSequence, got, offset, want)
	}
}

func TestAdjacentAcceptedBatchesOfALogShareAnExtent(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		logs := r.topic("t", 2).Logs
		large := plain(logs[1], 1)
		large.Size = meta.MaxExtentBytes - 999
		committed := r.write(
			plain(logs[0], 2), plain(logs[0], 3), sequenced(logs[0], r.producerID(), 7, 1), plain(logs[0], 4),
			plain(logs[1], 1), large)

		var offsets []int64
		for _, outcome := range committed.Outcomes {
			offsets = append(offsets, outcome.Offset)
		}
		var runs [][4]int64
		for _, e := range committed.Extents {
			runs = append(runs, [4]int64{e.FirstOffset, e.LastOffset, int64(e.Position), int64(e.Size)})
		}
		want := [][4]int64{{0, 4, 0, 2000}, {5, 8, 3000, 1000}, {0, 0, 4000, 1000}, {1, 1, 5000, int64(large.Size)}}
		if !slices.Equal(offsets, []int64{0, 2, -1, 5, 0, 1}) || !slices.Equal(runs, want) {
			t.Errorf("offsets %v, extents %v", offsets, runs)
		}
		if r.count("objects WHERE refs = 4") != 1 {
			t.Error("the object does not have a reference for each extent")
		}
	})
}

func TestTheLastFiveBatchesAreRecognisedEverywhereAndAfterTheyExpire(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log, id := r.topic("t", 1, "retention.ms", anHour).Logs[0], r.producerID()
		for i := range int32(6) {
			r.write(sequenced(log, id, 3*i, 3))
		}
		retryAll := func(through *rig) {
			for i := int32(1); i < 6; i++ {
				through.expectOutcome(sequenced(log, id, 3*i, 3), int64(3*i), nil)
			}
			through.expectOutcome(sequenced(log, id, 0, 3), -1, meta.ErrOutOfOrderSequence)
			through.expectOutcome(sequenced(log, id, 15, 2), -1, meta.ErrOutOfOrderSequence)
		}
		retryAll(r.peer())
		r.expectBounds(log, 0, 18)
		if freed := r.collect(); len(freed) != 7 {
			t.Errorf("%d objects of retries and refusals were freed, want 7", len(freed))
		}

		r.advance(time.Hour)
		r.trimDue()
		r.collect()
		retryAll(r.peer())
		r.expectBounds(log, 18, 18)
	})
}

func TestSequencesAndEpochsFollowKafka(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, r *rig) {
		log, id := r.topic("t", 1).Logs[0], r.producerID()
		at := func(epoch int16, sequence int32) meta.Batch {
			b := sequenced(log, id, sequence, 2)
			b.ProducerEpoch = epoch
			return b
		}
		r.expectOutcome(at(0, 2), -1, meta.ErrOutOfOrderSequence)
		r.expectOutcome(at(0, 0), 0, nil)
		r.expectOutcome(at(0, 3), -1, meta.ErrOutOfOrderSequence)
		r.expectOutcome(at(1, 2), -1, meta.ErrOutOfOrderSequence)
		r.expectOutcome(at(1, 0), 2, nil)
		r.expectOutcome(at(0, 2), -1, meta.ErrStaleEpoch)
		r.expectOutcome(at(1, 2), 4, nil)
	})
}

func TestAProducerGoesOnAfterLosingItsState(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic, id := r.topic("t", 1), r.producerID()
		r.write(sequenced(topic.Logs[0], id, 0, 5))

		r.ok(r.Topics.Delete(t.Context(), topic.ID))
		r.advance(time.Millisecond)
		log := r.topic("t", 1).Logs[0]
		r.expectOutcome(sequenced(log, id, 5, 5), 0, nil)

		young := r.producerID()
		r.advance(testExpiry)
		r.expectOutcome(sequenced(log, young, math.MaxInt32-1, 3), 5, nil)
		r.expectOutcome(sequenced(log, young, 1, 1), 8, nil) // the sequence has wrapped
	})
}

func TestABatchAndItsRetryCommittedAtOnceAreStoredOnce(t *testing.T) {
	t.Parallel()
	r := openRig(t, testenv.Postgres(t))
	peer := r.peer()
	log, id := r.topic("t", 1).Logs[0], r.producerID()
	r.write(sequenced(log, id, 0, 1))

	var retry meta.Committed
	retried := make(chan error, 1)
	r.at("commit locked", func() {
		go func() {
			var err error
			retry, err = peer.tryWrite(sequenced(log, id, 1, 4))
			retried <- err
		}()
		testenv.Eventually(t, "the retry to wait for the log", func() bool { return r.lockWaiters() > 0 })
	})
	r.expectOutcome(sequenced(log, id, 1, 4), 1, nil)
	r.ok(<-retried)
	if got := retry.Outcomes[0]; got.Offset != 1 || got.Err != nil {
		t.Errorf("the retry got %+v", got)
	}
	r.expectBounds(log, 0, 5)
}

func TestNothingOfAStreamOvertakesARequestThatMustBeRetried(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		gone, log := r.topic("gone", 1), r.topic("t", 1).Logs[0]
		r.ok(r.Topics.Delete(t.Context(), gone.ID))
		from := func(stream, request uint64, log meta.LogID) meta.Batch {
			b := plain(log, 1)
			b.Stream, b.Request = stream, request
			return b
		}
		committed := r.write(from(1, 1, log), from(1, 2, gone.Logs[0]), from(1, 2, log), from(1, 3, log), from(2, 9, log))
		for i, want := range []error{nil, meta.ErrUnknownLog, nil, meta.ErrEarlierRequestFailed, nil} {
			if got := committed.Outcomes[i].Err; !errors.Is(got, want) {
				t.Errorf("batch %d: %v, want %v", i, got, want)
			}
		}
		r.expectBounds(log, 0, 3)
	})
}

func TestACommitWhoseReplyIsLostKeepsItsObject(t *testing.T) {
	t.Parallel()
	r := openRig(t, testenv.Postgres(t))
	proxy := testenv.ProxyPostgres(t, r.dsn)
	flaky := openRig(t, proxy.URL)
	log, object := r.topic("t", 1).Logs[0], r.reserve()

	lost := proxy.LoseCommitReply("INSERT INTO extents")
	if _, err := flaky.Objects.Commit(t.Context(), object, 1000, []meta.Batch{plain(log, 1)}); err == nil {
		t.Fatal("the commit succeeded without its reply")
	}
	<-lost
	if _, err := flaky.Objects.Commit(t.Context(), object, 1000, []meta.Batch{plain(log, 1)}); !errors.Is(err, meta.ErrReservationLost) {
		t.Errorf("committing it again: %v", err)
	}
	r.expectBounds(log, 0, 1)
	r.advance(testTTL)
	if len(r.collect()) > 0 {
		t.Error("the committed object was freed")
	}
}

func TestAppendTimesNeverDecrease(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		b := plain(r.topic("t", 1).Logs[0], 1)
		b.LogAppendTime = true
		first := r.write(b).Outcomes[0].AppendTime
		r.advance(-time.Hour)
		if got := r.write(b).Extents[0]; got.AppendTime != first || got.MaxTime != first {
			t.Errorf("after %d came %+v", first, got)
		}
	})
}
