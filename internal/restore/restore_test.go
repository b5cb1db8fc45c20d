package restore

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/audit"
	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore/dirstore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig is a cluster without a broker. A test changes its store alone, as the time
// after a backup would.
type rig struct {
	*testing.T
	Config
	plane *metastore.Store
}

func onBothEngines(t *testing.T, test func(*rig)) {
	testenv.OnBothEngines(t, func(t *testing.T, dsn string) {
		r := &rig{T: t}
		plane, err := metastore.Open(t.Context(), metastore.Config{DSN: dsn})
		r.must(err)
		defer plane.Close()
		r.plane = plane
		r.Config = Config{DB: plane.DB, Cluster: plane.Cluster, Topics: plane.Topics, Logs: plane.Logs, Delayed: plane.Delayed, Rewrites: plane.Rewrites, Undo: plane.Undo}
		r.Store, err = dirstore.Open(t.TempDir())
		r.must(err)
		r.must(r.startAndStopBroker())
		test(r)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func want[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// startAndStopBroker does what a broker does at its start and at its stop.
func (r *rig) startAndStopBroker() error {
	guard, err := clustermarker.Open(r.Context(), clustermarker.Config{Tokens: clustermarker.NewTokens(r.DB), Store: r.Store, Logger: slog.Default()})
	if err != nil {
		return err
	}
	r.must(guard.Start(r.Context()))
	guard.Close(r.Context())
	return nil
}

func (r *rig) topic(name string) meta.LogID {
	r.Helper()
	topic, err := r.plane.Topics.Create(r.Context(), meta.NewTopic{Name: name, Partitions: 1})
	r.must(err)
	return topic.Logs[0]
}

// upload reserves an object whose time has run out already, and stores it.
func (r *rig) upload() meta.Object {
	r.Helper()
	object, err := r.plane.Objects.Reserve(r.Context(), -time.Second)
	r.must(err)
	r.must(r.Store.Put(r.Context(), object.Key, make([]byte, 100)))
	return object
}

// write commits an object of ten records, or of those of the conditionals.
func (r *rig) write(log meta.LogID, conditionals ...meta.ConditionalRecord) (key string) {
	r.Helper()
	batch, object := meta.Batch{Log: log, LeaderEpoch: r.plane.Cluster.LeaderEpoch(), Size: 50, Records: 10, ProducerID: -1, Conditionals: conditionals}, r.upload()
	if len(conditionals) > 0 {
		batch.Records = int32(len(conditionals))
	}
	_, err := r.plane.Objects.Commit(r.Context(), object, 100, []meta.Batch{batch})
	r.must(err)
	return object.Key
}

func (r *rig) lose(keys ...string) {
	r.Helper()
	_, err := r.Store.Delete(r.Context(), keys)
	r.must(err)
}

func (r *rig) newPlan() *Plan {
	r.Helper()
	plan, err := NewPlan(r.Context(), r.Config)
	r.must(err)
	return plan
}

func (r *rig) restore() Report {
	r.Helper()
	plan := r.newPlan()
	r.must(plan.Apply(r.Context()))
	return plan.Report
}

func (r *rig) exec(statement string) {
	r.Helper()
	r.must(r.DB.Once(r.Context(), sqldb.Write, func(tx *sqldb.Tx) { tx.Queue(sqldb.SQL(statement)) }))
}

func (r *rig) purge() {
	for more := true; more; {
		purged, err := r.plane.Retention.Purge(r.Context(), 100)
		r.must(err)
		more = purged.More
	}
}

func TestStartsMovePastTheLastMissingRecordAndMissingDelayedRecordsGo(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		gapped, waiting, whole := r.topic("gapped"), r.topic("waiting"), r.topic("whole")
		delayed := meta.ConditionalRecord{Delay: &meta.Delay{Due: meta.Due{AfterMs: 1e9}, Size: 10}}
		keys := []string{r.write(gapped), r.write(gapped), r.write(gapped), r.write(gapped), r.write(waiting, delayed, delayed)}
		r.write(waiting, delayed)
		r.write(waiting)
		r.write(whole)
		_, err := r.plane.Logs.DeleteRecords(r.Context(), gapped, 4)
		r.must(err)
		r.lose(keys[0], keys[2], keys[4])

		missing := r.restore().Missing
		want(r, "lost", missing.Lost, Lost{Records: 16, Intact: 10, Delayed: 2})
		want(r, "partitions", len(missing.Partitions), 2)
		bounds, err := r.plane.Logs.Bounds(r.Context(), []meta.LogID{gapped, waiting, whole})
		r.must(err)
		want(r, "starts", [3]int64{bounds[gapped].Start, bounds[waiting].Start, bounds[whole].Start}, [3]int64{30, 0, 0})

		r.purge()
		summary, err := audit.Check(r.Context(), audit.Config{
			Index: audit.NewIndex(r.DB, r.Cluster.ID()), Store: r.Store, Report: func(f adminapi.Finding) error { return errors.New(f.Detail) },
		})
		r.must(err)
		want(r, "delayed records", summary.Delayed, 1)
	})
}

func TestAnObjectThatWasOnlyReservedIsUnknownAndNoOrphan(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		r.upload()
		unknown := r.restore().Unknown
		want(r, "unknown and unreadable", [2]int64{unknown.Objects, unknown.Unreadable}, [2]int64{1, 1})
		claim, err := r.plane.Objects.Claim(r.Context(), 10, time.Minute)
		r.must(err)
		want(r, "objects for the cleaner", len(claim.Objects), 0)
	})
}

func TestNoIDIsGivenOutTwice(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		for _, id := range []meta.ObjectID{500, maxObjectID + 1} {
			r.must(r.Store.Put(r.Context(), r.Cluster.ID().KeyOf(meta.ObjectName{ID: id, Nonce: 1}), nil))
		}
		r.restore()
		want(r, "object id", r.upload().ID, 501)

		// The lost database's clock was ahead, as the store's is.
		plan, ahead := r.newPlan(), time.Now().Add(4*time.Minute)
		plan.restart.LastWrite = ahead
		r.must(plan.Apply(r.Context()))
		id, err := r.plane.Cluster.NewProducerID(r.Context())
		r.must(err)
		want(r, "a new producer id is later", id>>20 > ahead.UnixMilli(), true)
	})
}

func TestAnEpochEndsWhereTheNextRestoreFoundTheLog(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		old := r.topic("old")
		r.write(old)
		r.restore()
		young := r.topic("young")
		r.write(old)
		r.write(young)
		r.restore()
		r.write(old)
		r.write(young)
		for log, ends := range map[meta.LogID][]int64{old: {10, 20, 30}, young: {0, 10, 20}} {
			for epoch, end := range ends {
				asked := meta.LogEpoch{Log: log, Epoch: int32(epoch)}
				got, err := r.plane.Logs.EpochEnds(r.Context(), []meta.LogEpoch{asked})
				r.must(err)
				want(r, "end", got[asked], end)
			}
		}

		topics, err := r.plane.Topics.Find(r.Context(), []string{"old"}, nil)
		r.must(err)
		r.must(r.plane.Topics.Delete(r.Context(), topics[0].ID))
		r.purge()
		var rows int
		r.must(r.DB.Once(r.Context(), sqldb.Read, func(tx *sqldb.Tx) { tx.Queue(`SELECT count(*) FROM epoch_starts`).Into(&rows) }))
		want(r, "rows, with only the young topic left", rows, 1)
	})
}

func TestARestoreThatFailsAtAnyStepKeepsBrokersOutAndCanBeRunAgain(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		log := r.topic("t")
		for _, table := range []string{"job_pauses", "purges", "restores"} {
			r.lose(r.write(log))
			plan := r.newPlan()
			r.exec("ALTER TABLE " + table + " RENAME TO away")
			if plan.Apply(r.Context()) == nil {
				r.Fatalf("it succeeded without %s", table)
			}
			r.exec("ALTER TABLE away RENAME TO " + table)
			want(r, "refused", errors.Is(r.startAndStopBroker(), clustermarker.ErrMismatch), true)

			want(r, "epoch", r.restore().LeaderEpoch, plan.Report.LeaderEpoch+1)
			r.must(r.startAndStopBroker())
			want(r, "still missing", r.newPlan().Report.Missing.Lost, Lost{})
		}
	})
}

func TestABrokerThatStartsDuringPlanningStopsTheRestore(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		plan := r.newPlan()
		r.must(r.startAndStopBroker())
		if err := plan.Apply(r.Context()); err == nil || !strings.Contains(err.Error(), "a broker is using the store") {
			r.Errorf("got %v", err)
		}
		r.must(r.startAndStopBroker())
	})
}

func TestTheDatabaseThatWasReplacedIsRefusedWhateverItsGeneration(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		r.restore()
		r.exec(`UPDATE cluster SET leader_epoch = 0, generation = 1000`)
		want(r, "refused", errors.Is(r.startAndStopBroker(), clustermarker.ErrMismatch), true)
	})
}

func TestALeaseFromTheBackupIsWaitedForUnlessTheClockIsWrong(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		_, err := membership.NewLeases(r.DB).Join(r.Context(), meta.Broker{ID: 1}, 300*time.Millisecond)
		r.must(err)
		r.newPlan()
		live, err := membership.NewLeases(r.DB).Live(r.Context())
		r.must(err)
		want(r, "live brokers", len(live), 0)

		_, err = membership.NewLeases(r.DB).Join(r.Context(), meta.Broker{ID: 1}, time.Hour)
		r.must(err)
		if _, err := NewPlan(r.Context(), r.Config); err == nil || !strings.Contains(err.Error(), "clock is behind") {
			r.Errorf("got %v", err)
		}
	})
}
