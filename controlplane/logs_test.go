package controlplane_test

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/controlplane"
)

func TestBatchesTakeOffsetsInOrderAndOutlastARestart(t *testing.T) {
	onBothEngines(t, func(t *testing.T, config controlplane.Config) {
		r := open(t, config, "a", "b")
		r.write("a", "01")
		key, got := r.write("a", "23", "a", "4", "absent", "?", "b", "xy", "a", "5")
		for i, offset := range []int64{2, 4, -1, 0, 5} {
			if got[i].Offset != offset || errors.Is(got[i].Err, controlplane.ErrUnknownLog) != (offset < 0) {
				t.Errorf("batch %d: %+v, want offset %d", i, got[i], offset)
			}
		}
		_, err := r.Commit(t.Context(), key, 1, controlplane.Batch{Log: "a", Size: 1, Records: 1})
		wantError(t, err, controlplane.ErrAlreadyCommitted, key)
		if errors.Is(err, controlplane.ErrNotReserved) {
			t.Errorf("%v also says that the object was lost", err)
		}
		ok(t, errors.Join(r.Abandon(t.Context(), key), r.Ready(), r.Close()))

		r = open(t, config)
		ok(t, r.runJobs())
		r.wantLog("a", 0, "012345")
		r.wantLog("b", 0, "xy")
		extents, err := r.Extents(t.Context(), "a", 3, math.MaxInt64)
		ok(t, err)
		if first := extents[0]; len(extents) != 2 || first.Key != key || first.FirstOffset != 2 || first.LastOffset != 4 || time.Since(first.Committed).Abs() > time.Hour {
			t.Errorf("the extents from 3 on are %+v", extents)
		}
		if extents, err := r.Extents(t.Context(), "a", 6, 1); len(extents) > 0 || err != nil {
			t.Errorf("at the end: %+v, %v", extents, err)
		}
	})
}

func TestAnObjectGoesWithTheLastOfItsRecords(t *testing.T) {
	onBothEngines(t, func(t *testing.T, config controlplane.Config) {
		r := open(t, config, "aged", "sized", "trimmed", "deleted")
		r.write("aged", "01")
		r.write("sized", "01")
		r.write("trimmed", "01")
		r.write("deleted", "01")
		r.write("absent", "01")
		shared, _ := r.write("aged", "23", "sized", "23", "trimmed", "23", "deleted", "23")

		ok(t, r.SetPolicy(t.Context(), "aged", controlplane.Policy{MaxAge: time.Nanosecond}))
		ok(t, r.SetPolicy(t.Context(), "sized", controlplane.Policy{MaxBytes: 1}))
		ok(t, r.Trim(t.Context(), "trimmed", 3))
		ok(t, r.Trim(t.Context(), "trimmed", 1))
		ok(t, r.DeleteLog(t.Context(), "deleted"))
		r.awaitKeys(shared)
		r.wantLog("sized", 2, "23")
		r.wantLog("trimmed", 3, "3")

		logs, err := r.Logs(t.Context())
		if want := []controlplane.Log{
			{Name: "aged", Policy: controlplane.Policy{MaxAge: time.Millisecond}}, {Name: "sized", Policy: controlplane.Policy{MaxBytes: 1}}, {Name: "trimmed"},
		}; !slices.Equal(logs, want) || err != nil {
			t.Errorf("the logs are %+v, error %v", logs, err)
		}
		ok(t, errors.Join(r.DeleteLog(t.Context(), "sized"), r.Trim(t.Context(), "trimmed", 4)))
		r.awaitKeys()
		r.wantLog("aged", 4, "")
	})
}

func TestAnUploadThatIsNeverCommittedOrArrivesLateIsDeleted(t *testing.T) {
	onBothEngines(t, func(t *testing.T, config controlplane.Config) {
		config.UploadTTL = time.Millisecond
		r := open(t, config, "a")
		abandoned, refused := r.upload("x"), r.upload("x")
		r.awaitKeys()

		for _, key := range []string{abandoned, refused} {
			ok(t, config.Store.Put(t.Context(), key, []byte("x")))
		}
		ok(t, r.Abandon(t.Context(), abandoned))
		_, err := r.Commit(t.Context(), refused, 1, controlplane.Batch{Log: "a", Size: 1, Records: 1})
		wantError(t, err, controlplane.ErrNotReserved, refused)
		r.awaitKeys()
		r.wantLog("a", 0, "")
	})
}

func TestBadInputIsRefusedWithItsCauseAndChangesNothing(t *testing.T) {
	onBothEngines(t, func(t *testing.T, config controlplane.Config) {
		r, ctx := open(t, config, "a"), t.Context()
		r.write("a", "01")

		wantError(t, r.CreateLog(ctx, "a", controlplane.Policy{}), controlplane.ErrLogExists, `create log "a"`)
		wantError(t, r.CreateLog(ctx, "a'; --\x00", controlplane.Policy{}), nil, "ASCII letters")
		wantError(t, r.CreateLog(ctx, "b", controlplane.Policy{MaxAge: -1}), nil, "negative limit")
		wantError(t, r.SetPolicy(ctx, "a", controlplane.Policy{MaxBytes: -1}), nil, "negative limit")
		for _, name := range []string{"b", "", "\xff\x00"} {
			_, boundsErr := r.Bounds(ctx, name)
			_, extentsErr := r.Extents(ctx, name, 0, 1)
			for _, err := range []error{boundsErr, extentsErr, r.DeleteLog(ctx, name), r.Trim(ctx, name, 0), r.SetPolicy(ctx, name, controlplane.Policy{})} {
				wantError(t, err, controlplane.ErrUnknownLog, " log ")
			}
		}
		for _, offset := range []int64{-1, 3} {
			_, err := r.Extents(ctx, "a", offset, 1)
			wantError(t, err, controlplane.ErrOffsetOutOfRange, "runs from 0 to 2")
			wantError(t, r.Trim(ctx, "a", offset), controlplane.ErrOffsetOutOfRange, `trim log "a"`)
		}

		key, good := r.upload("23"), controlplane.Batch{Log: "a", Size: 2, Records: 2}
		for _, test := range []struct {
			key, want string
			size      int64
			batches   []controlplane.Batch
		}{
			{"other", "not a key of this cluster", 2, []controlplane.Batch{good}},
			{key, "its size is 0", 0, nil},
			{key, "its size is 2147483648", math.MaxInt32 + 1, nil},
			{key, "the limit is 10000", 2, slices.Repeat([]controlplane.Batch{good}, 10_001)},
			{key, "batch 0, of 2 bytes at position 0, is not a range", 1, []controlplane.Batch{good}},
			{key, "at position -1", 2, []controlplane.Batch{{Log: "a", Position: -1, Size: 1, Records: 1}}},
			{key, "is not a range", 2, []controlplane.Batch{{Log: "a", Position: math.MaxInt64, Size: 2, Records: 1}}},
			{key, "batch 0 has 0 records", 2, []controlplane.Batch{{Log: "a", Size: 2}}},
			{key, "batch 1 has 2147483647 records", 2, []controlplane.Batch{good, {Log: "a", Size: 2, Records: math.MaxInt32}}},
			{key, "two batches overlap at position 0", 2, []controlplane.Batch{good, good}},
			{key, "two batches overlap at position 1", 2, []controlplane.Batch{{Log: "b", Position: 1, Size: 1, Records: 1}, good}},
		} {
			_, err := r.Commit(ctx, test.key, test.size, test.batches...)
			wantError(t, err, nil, test.want)
		}
		_, err := r.Commit(ctx, key, 2, good)
		ok(t, errors.Join(err, r.SetPolicy(ctx, "a", controlplane.Policy{MaxAge: math.MaxInt64, MaxBytes: math.MaxInt64}), r.runJobs()))
		r.wantLog("a", 0, "0123")
	})
}

func TestAKeyThatWasNeverGivenOutCostsNoLaterReservation(t *testing.T) {
	onBothEngines(t, func(t *testing.T, config controlplane.Config) {
		r := open(t, config, "a")
		key, _ := r.write("a", "0")
		prefix := key[:strings.LastIndex(key, "-")+1]
		last, err := strconv.ParseInt(key[len(prefix):], 10, 64)
		ok(t, err)
		for _, id := range []int64{last + 1, math.MaxInt64} {
			forged := prefix + strconv.FormatInt(id, 10)
			ok(t, r.Abandon(t.Context(), forged))
			_, err := r.Commit(t.Context(), forged, 1, controlplane.Batch{Log: "a", Size: 1, Records: 1})
			wantError(t, err, controlplane.ErrNotReserved, forged)
		}
		r.write("a", "1")
		r.wantLog("a", 0, "01")
	})
}

func TestACommitAfterAbandonKeepsTheObjectAndTakesBatchesInAnyOrderOfPosition(t *testing.T) {
	onBothEngines(t, func(t *testing.T, config controlplane.Config) {
		r := open(t, config, "a")
		key := r.upload("10")
		ok(t, r.Abandon(t.Context(), key))
		_, err := r.Commit(t.Context(), key, 2,
			controlplane.Batch{Log: "a", Position: 1, Size: 1, Records: 1}, controlplane.Batch{Log: "a", Size: 1, Records: 1})
		ok(t, errors.Join(err, r.runJobs()))
		r.wantLog("a", 0, "01")
	})
}
