package e2e

import (
	"errors"
	"flag"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

var failovers = flag.Int("failovers", 3, "how many times the database fails over under load, for each kind of standby")

func TestAConsumerIsToldWhatAFailoverLostAndReadsAllThatIsNew(t *testing.T) {
	t.Parallel()
	s, pair := replicatedStack(t)
	b := s.Start("--upload-ttl=8s")
	b.CreateTopic("orders", 1)
	writeOrders(b, numbered("kept", 20))
	kept := s.DataKeys()
	pair.AwaitStandby()
	pair.Link.Freeze()
	writeOrders(b, numbered("lost", 50))
	lost := slices.DeleteFunc(s.DataKeys(), func(key string) bool { return slices.Contains(kept, key) })
	consumer := b.Client(withFastRetries(kgo.ConsumeTopics("orders"))...)
	pollAcrossCut(t, consumer, 70)
	consumer.PauseFetchTopics("orders")

	pair.FailOver()
	fresh := numbered("new", 80)
	writeOrders(b, fresh)
	if leaderEpoch(b, "orders") == 0 {
		t.Fatal("offsets were given out again in the same leader epoch")
	}
	consumer.ResumeFetchTopics("orders")
	values, cut := pollAcrossCut(t, consumer, len(fresh))
	harness.WantEqual(t, "records", values, strings.Join(fresh, " "))
	harness.WantEqual(t, "cut", [2]int64{cut.ConsumedTo, cut.ResetTo}, [2]int64{70, 20})

	// It needs no operator, and the uploads whose rows were lost don't stay.
	testenv.Eventually(t, "the lost uploads to go", func() bool {
		return !slices.ContainsFunc(s.DataKeys(), func(key string) bool { return slices.Contains(lost, key) })
	})
	awaitReadiness(b, true)
	auditCommand(b, "check", "--deep").Succeeds(t)
	harness.WantEqual(t, "records", len(b.Read("orders", 100)), 100)
}

func TestFailoversUnderLoadGiveNoOffsetTwiceInAnEpoch(t *testing.T) {
	t.Parallel()
	allAtOnce(t, map[string]bool{"asynchronous": false, "synchronous": true}, func(t *testing.T, synchronous bool) {
		s, pair := replicatedStack(t)
		pair.SetSynchronous(synchronous)
		brokers := []*harness.Broker{s.Start("--flush-interval=20ms"), s.Start("--flush-interval=20ms")}
		brokers[0].CreateTopic(historyTopic, historyPartitions)
		l, stops := newFailoverHistory(t), []func(){}
		for _, b := range brokers {
			stops = append(stops, l.produce(b.Kafka, 100, b.Client(withFastRetries(kgo.RecordPartitioner(kgo.ManualPartitioner()))...)))
			l.consume(b.Client(withFastRetries(kgo.ConsumeTopics(historyTopic))...))
		}

		for range *failovers {
			l.awaitFlow()
			pair.AwaitStandby()
			pair.Link.Freeze()
			if synchronous {
				awaitCommitsWaitingForStandby(s)
			} else {
				l.awaitFlow()
			}
			pair.FailOver()
		}
		l.awaitFlow()
		for _, stop := range stops {
			stop()
		}

		lost, doubled := l.finish(brokers[1])
		l.mu.Lock()
		defer l.mu.Unlock()
		cuts := l.readers[0].cuts + l.readers[1].cuts
		t.Logf("%d failovers, %d epochs read, %d records acknowledged, %d lost, %d doubled, %d cuts told to consumers",
			*failovers, len(l.served), len(l.acked), lost, doubled, cuts)
		harness.WantEqual(t, "epochs", len(l.served), *failovers+1)
		harness.WantEqual(t, "doubled", doubled, 0)
		harness.WantEqual(t, "acknowledged records were lost", lost > 0, !synchronous)
		harness.WantEqual(t, "consumers were cut back", cuts > 0, !synchronous)
	})
}

// awaitCommitsWaitingForStandby waits until a transaction that has written to the
// objects is durable on the primary only.
func awaitCommitsWaitingForStandby(s *harness.Stack) {
	s.T.Helper()
	session := s.PostgresConn()
	testenv.Eventually(s.T, "a commit to wait for the standby", func() bool {
		return harness.QueryInt(s.T, session, `
			SELECT count(*) FROM pg_stat_activity JOIN pg_locks USING (pid)
			WHERE wait_event = 'SyncRep' AND relation = 'objects'::regclass`) > 0
	})
}

func TestAFailoverThatLostATopicDoesNotSendItsRecordsToAnother(t *testing.T) {
	t.Parallel()
	s, pair := replicatedStack(t)
	b, other := s.Start(), s.Start()
	pair.AwaitStandby()
	pair.Link.Freeze()
	b.CreateTopic("lost", 1)
	direct := newDirectClient(b)
	harness.Must(t, direct.produce("lost", 1, "first"))

	// The new topic has the id of the lost one, and the catalog the same version.
	pair.FailOver()
	testenv.Eventually(t, "a topic to be created", func() bool {
		_, err := other.Admin().CreateTopic(harness.Context(t), 1, -1, nil, "new")
		return err == nil
	})
	testenv.Eventually(t, "the lost topic to be unknown", func() bool {
		err := newDirectClient(b).produce("lost", 1, "second")
		if err == nil {
			t.Fatal("a record of the lost topic was acknowledged")
		}
		return errors.Is(err, kerr.UnknownTopicOrPartition)
	})
	harness.WantEqual(t, "records", other.Ebb("consume", "new").Succeeds(t), "")
}

func TestABrokerDoesNotGoBackToAFormerPrimary(t *testing.T) {
	t.Parallel()
	s, pair := replicatedStack(t)
	b := s.Start()
	b.CreateTopic("orders", 1)
	pair.AwaitStandby()
	promoted := pair.PromoteCopy()
	pair.Lead(promoted)
	writeOrders(b, []string{"one"})

	pair.Lead(pair.Primary())
	testenv.Eventually(t, "the broker to say why it refuses", func() bool {
		if newDirectClient(b).produce("orders", 1, "astray") == nil {
			t.Fatal("the former primary took a record")
		}
		return strings.Contains(b.Logged(slog.LevelWarn), "former primary")
	})
	pair.Proxy.Route(t, promoted)
	writeOrders(b, []string{"two"})
	harness.WantEqual(t, "records", asLines(b.Read("orders", 2)), "one\ntwo\n")
}

func TestWritesGoOnAsSoonAsTheAddressLeadsFromAStandbyBackToThePrimary(t *testing.T) {
	t.Parallel()
	// Behind a pooler, a connection that was good can come to lead elsewhere.
	allAtOnce(t, map[string]bool{"direct": false, "pgbouncer": true}, func(t *testing.T, pooled bool) {
		s, pair := replicatedStack(t)
		if pooled {
			s.Flags = append(s.Flags, "--control-plane", testenv.PgBouncer(t, s.Database))
		}
		b := s.Start()
		b.CreateTopic("orders", 1)
		writeOrders(b, []string{"before"})
		pair.AwaitStandby()

		pair.Lead(pair.Standby())
		for range 10 {
			harness.WantEqual(t, "a produce failed", newDirectClient(b).produce("orders", 1, "refused") != nil, true)
		}
		harness.WantEqual(t, "a stale read failed", newDirectClient(b).fetch("orders") != nil, true)
		awaitReadiness(b, false)

		pair.Proxy.Route(t, pair.Primary())
		if pooled { // the connections to the standby are the pooler's own
			pair.Proxy.Cut()
		}
		for failed := 0; newDirectClient(b).produce("orders", 1, "after") != nil; failed++ {
			if failed == 3 && !pooled || failed == 100 {
				t.Fatalf("%d produces have failed since the primary's return", failed)
			}
		}
		awaitReadiness(b, true)
		harness.WantEqual(t, "epoch", leaderEpoch(b, "orders"), 0)
		harness.WantEqual(t, "records", asLines(b.Read("orders", 2)), "before\nafter\n")
	})
}

func TestACommitThatStopsWaitingForItsStandbyIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	const cancelWaits = `SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`
	allAtOnce(t, map[string]bool{"at its timeout": false, "by an operator": true}, func(t *testing.T, byOperator bool) {
		s, pair := replicatedStack(t)
		execSQL(s, "ALTER ROLE ebb SET client_min_messages = error")
		pair.SetSynchronous(true)
		store := s.ProxyStore()
		b := s.Start("--jobs=none") // a trim that waited for the standby would keep the commit from its log
		b.CreateTopic("orders", 1)
		writeOrders(b, []string{"safe"})

		// The reservation is replicated, and the commit is not.
		var frozen atomic.Bool
		store.BeforeEach(s.IsUpload, func() {
			pair.Link.Freeze()
			frozen.Store(true)
		})
		answer, direct, session := make(chan error, 1), newDirectClient(b), s.PostgresConn()
		go func() { answer <- direct.produce("orders", 1, "unsafe") }()
		cancelled := 0
		testenv.Eventually(t, "the answer", func() bool {
			if byOperator && frozen.Load() {
				cancelled += harness.QueryInt(t, session, cancelWaits)
			}
			return len(answer) > 0
		})
		harness.WantEqual(t, "answer", <-answer, error(kerr.KafkaStorageError))
		harness.WantEqual(t, "a wait was cancelled", cancelled > 0, byOperator)
		store.BeforeEach(nil, nil)

		// As the manual says, a consumer can read the record, and is told if it is lost.
		testenv.Eventually(t, "the record to show", func() bool { return harness.QueryInt(t, session, "SELECT end_offset FROM logs") == 2 })
		consumer := b.Client(withFastRetries(kgo.ConsumeTopics("orders"))...)
		values, _ := pollAcrossCut(t, consumer, 2)
		harness.WantEqual(t, "before the failover", values, "safe unsafe")
		pair.FailOver()
		writeOrders(b, []string{"new"})
		values, cut := pollAcrossCut(t, consumer, 1)
		harness.WantEqual(t, "after the failover", values, "new")
		harness.WantEqual(t, "cut", [2]int64{cut.ConsumedTo, cut.ResetTo}, [2]int64{2, 1})
	})
}

func TestAcknowledgedRecordsSurviveACrashOfAServerThatDoesNotWaitForItsLog(t *testing.T) {
	t.Parallel()
	url, crash := testenv.OwnPostgres(t)
	s := harness.StackOn(t, url)
	execSQL(s, "ALTER SYSTEM SET synchronous_commit = off")
	execSQL(s, "ALTER SYSTEM SET wal_writer_delay = '10s'")
	execSQL(s, "SELECT pg_reload_conf()")
	b := s.Start("--jobs=none")
	b.CreateTopic("orders", 1)
	execSQL(s, "CHECKPOINT")
	values := numbered("v", 50)
	b.Write("orders", values...)
	harness.Must(t, crash())

	harness.WantEqual(t, "records in the index", harness.QueryInt(t, s.PostgresConn(), "SELECT end_offset FROM logs"), len(values))
	writeOrders(b, []string{"last"})
	harness.WantEqual(t, "records", asLines(b.Read("orders", len(values)+1)), strings.Join(values, "\n")+"\nlast\n")
	harness.WantEqual(t, "epoch", leaderEpoch(b, "orders"), 0)
}
