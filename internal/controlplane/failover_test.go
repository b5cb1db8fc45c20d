package controlplane

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
)

// follow starts a follower, and counts the times that it has the caches dropped.
func (r *rig) follow() *atomic.Int64 {
	r.t.Helper()
	forgotten := new(atomic.Int64)
	follower, err := r.FollowFailovers(r.t.Context(), FailoverConfig{
		UploadTTL: testTTL, Forget: func() { forgotten.Add(1) }, Logger: slog.New(slog.DiscardHandler),
		Admit: func(context.Context, MarkerReader) error { return nil },
	})
	r.ok(err)
	r.t.Cleanup(func() { r.ok(follower.Close()) })
	forgotten.Store(0)
	return forgotten
}

// awaitEpochAbove returns the epoch under which transactions work again.
func (r *rig) awaitEpochAbove(old int32) int32 {
	r.t.Helper()
	testenv.Eventually(r.t, "a new epoch", func() bool {
		_, err := r.Cluster(r.t.Context())
		return err == nil && r.LeaderEpoch() > old
	})
	return r.LeaderEpoch()
}

func TestAFailoverBeginsOneEpochAndRefusesBatchesOfTheLast(t *testing.T) {
	t.Parallel()
	pair := testenv.ReplicatePostgres(t)
	r := openRig(t, pair.Proxy.URL)
	rival := r.rival()
	forgotten := r.follow()
	rival.follow()
	log := r.topic("t", 1).Logs[0]
	r.write(plain(log, 3))
	users, err := r.Users(t.Context(), 0)
	r.ok(err)
	pair.AwaitStandby()
	pair.Link.Freeze()
	r.write(plain(log, 2))
	lost, err := r.Reserve(t.Context(), testTTL)
	r.ok(err)
	pair.FailOver()

	epoch := r.awaitEpochAbove(0)
	if other := rival.awaitEpochAbove(0); other != epoch || forgotten.Load() != 1 {
		t.Errorf("the epochs are %d and %d, and the caches were dropped %d times", epoch, other, forgotten.Load())
	}
	if after, err := r.Users(t.Context(), 0); err != nil || after.Version < users.Version+1000 {
		t.Errorf("the version of the users went from %d to %d, %v", users.Version, after.Version, err)
	}
	current := plain(log, 4)
	current.LeaderEpoch, current.Stream = epoch, 1
	object, err := r.Reserve(t.Context(), testTTL)
	r.ok(err)
	committed, err := r.Commit(t.Context(), object, 1000, []Batch{plain(log, 1), current})
	r.ok(err)
	if got := committed.Outcomes; !errors.Is(got[0].Err, ErrEpochEnded) || got[1].Offset != 3 {
		t.Errorf("got %+v", got)
	}

	if _, due, err := r.ClaimLostUploads(t.Context(), time.Hour); due || err != nil {
		t.Errorf("before the uploads have ended: due %t, %v", due, err)
	}
	r.advance(testTTL)
	ids, due, err := r.ClaimLostUploads(t.Context(), time.Hour)
	if !due || err != nil || lost.ID < ids.First || lost.ID > ids.Last || object.ID <= ids.Last {
		t.Errorf("got %+v, %t, %v for the lost id %d and the new one %d", ids, due, err, lost.ID, object.ID)
	}
	if _, due, err := r.ClaimLostUploads(t.Context(), time.Hour); due || err != nil {
		t.Errorf("a second claim: due %t, %v", due, err)
	}
}

func TestAnEpochThatASecondFailoverLostIsNotGivenOutAgain(t *testing.T) {
	t.Parallel()
	pair := testenv.ReplicatePostgres(t)
	openRig(t, pair.Primary()).follow()
	pair.AwaitStandby()
	// Both are promoted from the first timeline, and no broker sees both.
	first := openRig(t, pair.PromoteCopy())
	first.follow()
	lost, err := first.Reserve(t.Context(), testTTL)
	first.ok(err)
	second := openRig(t, pair.PromoteCopy())
	second.advance(time.Second)
	second.follow()
	next, err := second.Reserve(t.Context(), testTTL)
	second.ok(err)
	if first.LeaderEpoch() == 0 || second.LeaderEpoch() <= first.LeaderEpoch() || next.ID <= lost.ID {
		t.Errorf("epoch %d came after %d, and object %d after %d", second.LeaderEpoch(), first.LeaderEpoch(), next.ID, lost.ID)
	}
}

func TestAListingForLostUploadsSparesWhatARestoreKept(t *testing.T) {
	t.Parallel()
	pair := testenv.ReplicatePostgres(t)
	r := openRig(t, pair.Proxy.URL)
	r.ok(r.BeginEpoch(t.Context(), Restart{Epoch: 1, LastObject: 500}))
	r.follow()
	pair.AwaitStandby()
	pair.FailOver()
	r.awaitEpochAbove(1)
	r.advance(testTTL)
	if ids, _, err := r.ClaimLostUploads(t.Context(), time.Hour); err != nil || ids.First != 501 {
		t.Errorf("got %+v, %v", ids, err)
	}
	r.ok(r.BeginEpoch(t.Context(), Restart{Epoch: r.LeaderEpoch() + 1}))
	r.advance(2 * time.Hour)
	if _, due, err := r.ClaimLostUploads(t.Context(), time.Hour); due || err != nil {
		t.Errorf("after another restore: due %t, %v", due, err)
	}
}

func TestABrokerThatMissedARestoreTakesItsEpoch(t *testing.T) {
	t.Parallel()
	r := openRig(t, testenv.Postgres(t))
	forgotten := r.follow()
	r.ok(r.rival().BeginEpoch(t.Context(), Restart{Epoch: 4}))
	if epoch := r.awaitEpochAbove(0); epoch != 4 || forgotten.Load() != 1 {
		t.Errorf("the epoch is %d, and the caches were dropped %d times", epoch, forgotten.Load())
	}
}

func TestAClockThatIsFarAheadDoesNotUseUpTheEpochs(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		before, err := r.ClockEpoch(t.Context())
		r.ok(err)
		r.db.AdvanceClock(100 * 365 * 24 * time.Hour)
		after, err := r.ClockEpoch(t.Context())
		if err != nil || after < before || after > before+3600 {
			t.Errorf("the epoch went from %d to %d, %v", before, after, err)
		}
	})
}

func (r *rig) numbers(query string) (all []int64) {
	r.t.Helper()
	var n int64
	r.ok(r.db.Once(r.t.Context(), sqldb.Read, func(tx *sqldb.Tx) { tx.Queue(sqldb.SQL(query)).Into(&n).Each(func() { all = append(all, n) }) }))
	return all
}

func TestOnlyTheLastEpochsAreKept(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		r.write(plain(r.topic("t", 1).Logs[0], 1))
		for epoch := range int32(keptEpochs + 2) {
			r.ok(r.BeginEpoch(t.Context(), Restart{Epoch: epoch + 1}))
		}
		for _, table := range []string{"restores", "epoch_starts"} {
			if got := r.numbers(`SELECT epoch FROM ` + table + ` ORDER BY epoch`); len(got) != keptEpochs || got[0] != 3 {
				t.Errorf("%s has the epochs %v", table, got)
			}
		}
	})
}

func TestTokensTrailAreBoundedAndCloseOnlyWithTheLastBroker(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		serial := 0
		issue := func(req TokenRequest) IssuedToken {
			t.Helper()
			serial++
			req.Value, req.Trail, req.InMarker = fmt.Sprint("token ", serial), time.Hour, 2
			issued, err := r.IssueToken(t.Context(), req)
			r.ok(err)
			return issued
		}
		state := func(tokens ...string) MarkerState {
			t.Helper()
			state, err := r.MarkerState(t.Context(), tokens...)
			r.ok(err)
			return state
		}
		first := issue(TokenRequest{})
		r.advance(time.Hour)
		r.ok(r.WantToken(t.Context()))
		if s := state(first.Value, "foreign"); !s.Wanted || s.Closed || len(s.Tokens) != 1 || s.Tokens[first.Value] != 1 {
			t.Errorf("got %+v", s)
		}
		issue(TokenRequest{})
		if third := issue(TokenRequest{}); first.Trailing != (Token{}) || third.Trailing != first.Token || state().Wanted {
			t.Errorf("got %+v, and then %+v", first, third)
		}

		other, err := r.Join(t.Context(), Broker{ID: 1}, time.Hour)
		r.ok(err)
		closed := []bool{issue(TokenRequest{Leaving: true}).Closed, state().Closed}
		r.exec(`UPDATE brokers SET schema_version = 1`)
		if !issue(TokenRequest{}).Mixed || first.Mixed {
			t.Error("only a live broker of release 1 makes a cluster mixed")
		}
		r.ok(r.Leave(t.Context(), other.Incarnation))
		closed = append(closed, issue(TokenRequest{Leaving: true}).Closed, state().Closed)
		if !slices.Equal(closed, []bool{false, false, true, true}) {
			t.Errorf("closed beside another broker and then alone: %v", closed)
		}
		if _, err := r.IssueToken(t.Context(), TokenRequest{Value: "late", Timeline: "another"}); err == nil || state().Generation != 6 {
			t.Errorf("on another timeline: %v, generation %d", err, state().Generation)
		}

		r.exec(`UPDATE cluster SET generation = $1`, keptTokens+3)
		issue(TokenRequest{})
		if got := r.numbers(`SELECT generation FROM marker_tokens ORDER BY generation`); !slices.Equal(got, []int64{2, 5, 6, keptTokens + 4}) {
			t.Errorf("the tokens of %v are kept", got)
		}
	})
}

func TestSchemaVersionIsThatOfTheLastMigration(t *testing.T) {
	if files, err := migrationFiles.ReadDir("migrations"); err != nil || len(files) != schemaVersion {
		t.Errorf("%d migrations, %v; want %d", len(files), err, schemaVersion)
	}
}
