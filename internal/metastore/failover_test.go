package metastore

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/audit"
	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
)

// follow starts a follower, and counts the times that it has the caches dropped.
func (r *rig) follow() *atomic.Int64 {
	r.t.Helper()
	forgotten := new(atomic.Int64)
	follower, err := r.Cluster.FollowFailovers(r.t.Context(), FailoverConfig{
		UploadTTL: testTTL, Forget: func() { forgotten.Add(1) }, Logger: slog.New(slog.DiscardHandler),
		Admit: func(context.Context) error { return nil },
	})
	r.ok(err)
	r.t.Cleanup(follower.Close)
	forgotten.Store(0)
	return forgotten
}

// awaitEpochAbove returns the epoch under which transactions work again.
func (r *rig) awaitEpochAbove(old int32) int32 {
	r.t.Helper()
	testenv.Eventually(r.t, "a new epoch", func() bool {
		_, err := r.Topics.CatalogVersion(r.t.Context())
		return err == nil && r.Cluster.LeaderEpoch() > old
	})
	return r.Cluster.LeaderEpoch()
}

func TestAFailoverBeginsOneEpochAndRefusesBatchesOfTheLast(t *testing.T) {
	t.Parallel()
	pair := testenv.ReplicatePostgres(t)
	r := openRig(t, pair.Proxy.URL)
	peer := r.peer()
	forgotten := r.follow()
	peer.follow()
	log := r.topic("t", 1).Logs[0]
	r.write(plain(log, 3))
	users, err := auth.NewStore(r.db).Read(t.Context(), 0)
	r.ok(err)
	pair.AwaitStandby()
	pair.Link.Freeze()
	r.write(plain(log, 2))
	lost, err := r.Objects.Reserve(t.Context(), testTTL)
	r.ok(err)
	pair.FailOver()

	epoch := r.awaitEpochAbove(0)
	if other := peer.awaitEpochAbove(0); other != epoch || forgotten.Load() != 1 {
		t.Errorf("the epochs are %d and %d, and the caches were dropped %d times", epoch, other, forgotten.Load())
	}
	if after, err := auth.NewStore(r.db).Read(t.Context(), 0); err != nil || after.Version < users.Version+1000 {
		t.Errorf("the version of the users went from %d to %d, %v", users.Version, after.Version, err)
	}
	current := plain(log, 4)
	current.LeaderEpoch, current.Stream = epoch, 1
	object, err := r.Objects.Reserve(t.Context(), testTTL)
	r.ok(err)
	committed, err := r.Objects.Commit(t.Context(), object, 1000, []meta.Batch{plain(log, 1), current})
	r.ok(err)
	if got := committed.Outcomes; !errors.Is(got[0].Err, meta.ErrEpochEnded) || got[1].Offset != 3 {
		t.Errorf("got %+v", got)
	}

	if _, due, err := audit.NewIndex(r.db, r.clusterID).ClaimLostUploads(t.Context(), time.Hour); due || err != nil {
		t.Errorf("before the uploads have ended: due %t, %v", due, err)
	}
	r.advance(testTTL)
	ids, due, err := audit.NewIndex(r.db, r.clusterID).ClaimLostUploads(t.Context(), time.Hour)
	if !due || err != nil || lost.ID < ids.First || lost.ID > ids.Last || object.ID <= ids.Last {
		t.Errorf("got %+v, %t, %v for the lost id %d and the new one %d", ids, due, err, lost.ID, object.ID)
	}
	if _, due, err := audit.NewIndex(r.db, r.clusterID).ClaimLostUploads(t.Context(), time.Hour); due || err != nil {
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
	lost, err := first.Objects.Reserve(t.Context(), testTTL)
	first.ok(err)
	second := openRig(t, pair.PromoteCopy())
	second.advance(time.Second)
	second.follow()
	next, err := second.Objects.Reserve(t.Context(), testTTL)
	second.ok(err)
	if first.Cluster.LeaderEpoch() == 0 || second.Cluster.LeaderEpoch() <= first.Cluster.LeaderEpoch() || next.ID <= lost.ID {
		t.Errorf("epoch %d came after %d, and object %d after %d", second.Cluster.LeaderEpoch(), first.Cluster.LeaderEpoch(), next.ID, lost.ID)
	}
}

func TestAListingForLostUploadsSkipsWhatARestoreKept(t *testing.T) {
	t.Parallel()
	pair := testenv.ReplicatePostgres(t)
	r := openRig(t, pair.Proxy.URL)
	r.ok(r.Cluster.BeginEpoch(t.Context(), meta.Restart{Epoch: 1, LastObject: 500}))
	r.follow()
	pair.AwaitStandby()
	pair.FailOver()
	r.awaitEpochAbove(1)
	r.advance(testTTL)
	if ids, _, err := audit.NewIndex(r.db, r.clusterID).ClaimLostUploads(t.Context(), time.Hour); err != nil || ids.First != 501 {
		t.Errorf("got %+v, %v", ids, err)
	}
	r.ok(r.Cluster.BeginEpoch(t.Context(), meta.Restart{Epoch: r.Cluster.LeaderEpoch() + 1}))
	r.advance(2 * time.Hour)
	if _, due, err := audit.NewIndex(r.db, r.clusterID).ClaimLostUploads(t.Context(), time.Hour); due || err != nil {
		t.Errorf("after another restore: due %t, %v", due, err)
	}
}

func TestABrokerThatMissedARestoreTakesItsEpoch(t *testing.T) {
	t.Parallel()
	r := openRig(t, testenv.Postgres(t))
	forgotten := r.follow()
	r.ok(r.peer().Cluster.BeginEpoch(t.Context(), meta.Restart{Epoch: 4}))
	if epoch := r.awaitEpochAbove(0); epoch != 4 || forgotten.Load() != 1 {
		t.Errorf("the epoch is %d, and the caches were dropped %d times", epoch, forgotten.Load())
	}
}

func TestAClockThatIsFarAheadDoesNotUseUpTheEpochs(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		before, err := r.Cluster.ClockEpoch(t.Context())
		r.ok(err)
		r.db.AdvanceClock(100 * 365 * 24 * time.Hour)
		after, err := r.Cluster.ClockEpoch(t.Context())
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
			r.ok(r.Cluster.BeginEpoch(t.Context(), meta.Restart{Epoch: epoch + 1}))
		}
		for _, table := range []string{"restores", "epoch_starts"} {
			if got := r.numbers(`SELECT epoch FROM ` + table + ` ORDER BY epoch`); len(got) != keptEpochs || got[0] != 3 {
				t.Errorf("%s has the epochs %v", table, got)
			}
		}
	})
}
