package e2e

import (
	"context"
	"crypto/rand"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

var (
	copyFor = flag.Duration("copy.for", 0, "how long a copy runs beside its original; by default until it has stopped itself")
	copyAge = flag.Duration("copy.age", 0, "least age of the old dump; by default that at which the marker has passed it")
)

// copyOn is a stack with another database and the same bucket. It counts the requests
// that would change the bucket.
func copyOn(s *harness.Stack, database string) (staging *harness.Stack, changes *atomic.Int64) {
	staging, changes = &harness.Stack{T: s.T, Database: database, Store: s.Store, MarkerKey: s.MarkerKey}, new(atomic.Int64)
	staging.Flags = []string{"--control-plane", database, "--object-store", testenv.ProxyS3(s.T, s.Store, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet && r.Method != http.MethodHead {
				changes.Add(1)
			}
			next.ServeHTTP(w, r)
		})
	})}
	return staging, changes
}

// loadCopy is copyOn for a new database that holds a dump.
func loadCopy(s *harness.Stack, dump string) (staging *harness.Stack, changes *atomic.Int64) {
	s.T.Helper()
	loaded := &harness.Stack{T: s.T, Database: s.Database}
	loadBackup(loaded, dump)
	return copyOn(s, loaded.Database)
}

// awaitFenced waits until the broker says that its database does not match the store.
func awaitFenced(b *harness.Broker) {
	b.T.Helper()
	testenv.Eventually(b.T, "the broker to name `ebb restore`", func() bool {
		status, reason, err := b.Get("/readyz")
		harness.Must(b.T, err)
		return status == http.StatusServiceUnavailable && strings.Contains(reason, "ebb restore")
	})
	b.AwaitLogged(slog.LevelError, "refusing writes", "behind the store", "ebb restore")
}

// markerHasPassed reports whether the marker shows a later state than a database has.
func markerHasPassed(s *harness.Stack, other *harness.Stack) bool {
	s.T.Helper()
	session := other.PostgresConn()
	defer session.Close(context.Background())
	return s.ReadMarker().Generation > harness.QueryInt(s.T, session, "SELECT generation FROM cluster")
}

// deletesAnObject gives the cluster something to delete, and waits until that is gone.
func deletesAnObject(b *harness.Broker) {
	b.T.Helper()
	topic := "brief-" + strings.ToLower(rand.Text())
	b.CreateTopic(topic, 1)
	harness.Must(b.T, newDirectClient(b).produce(topic, 1, "value"))
	session := b.Stack.PostgresConn()
	defer session.Close(context.Background())
	var key string
	harness.Must(b.T, session.QueryRow(b.T.Context(), `
		SELECT concat(c.id, '-', lpad(to_hex(o.nonce), 16, '0'), '-', o.id)
		FROM cluster AS c, topics AS t JOIN logs AS l ON l.topic_id = t.id JOIN extents ON log_id = l.id JOIN objects AS o ON o.id = object_id
		WHERE t.name = $1`, topic).Scan(&key))
	harness.WantEqual(b.T, "the object is stored", slices.Contains(b.Stack.Keys(), key), true)
	b.DeleteTopic(topic)
	testenv.Eventually(b.T, "the object to go", func() bool { return !slices.Contains(b.Stack.Keys(), key) })
}

func TestACopyOfTheDatabaseStopsItselfAndDoesNotHarmItsOriginal(t *testing.T) {
	t.Parallel()
	s, pair := replicatedStack(t)
	original := s.Start()
	l := newFailoverHistory(t)
	original.CreateTopic(historyTopic, historyPartitions)
	original.CreateTopic("first", 1)
	original.Write("first", "one", "two")
	old, oldChanges := loadCopy(s, backUp(s))
	oldEnough := time.Now().Add(*copyAge)
	// The load has a broker of its own, so that no other topic shares its objects.
	loaded := s.Start("--flush-interval=100ms", "--zone=load")
	zoned := kgo.ClientID("diskless_az=load")
	stopLoad := l.produce("p", 1, loaded.Client(withFastRetries(zoned, kgo.RecordPartitioner(kgo.ManualPartitioner()))...))
	l.consume(loaded.Client(withFastRetries(zoned, kgo.ConsumeTopics(historyTopic))...))
	for ticks := time.Tick(10 * time.Second); time.Now().Before(oldEnough); <-ticks {
		deletesAnObject(original)
	}
	l.awaitFlow()

	var (
		copies  []*harness.Broker
		changes = []*atomic.Int64{oldChanges}
	)
	for _, take := range []func() (*harness.Stack, *atomic.Int64){
		func() (*harness.Stack, *atomic.Int64) {
			staging, changes := loadCopy(s, backUp(s))
			execSQL(staging, "UPDATE brokers SET expires_at = expires_at + 3600000") // however slow the loading was
			return staging, changes
		},
		func() (*harness.Stack, *atomic.Int64) {
			pair.AwaitStandby()
			return copyOn(s, pair.PromoteCopy())
		},
	} {
		brokers, changed := startOnFreshCopy(take)
		for _, b := range brokers {
			for _, listed := range listedBrokers(b) {
				harness.WantEqual(t, "a client of the copy is sent to the original", listed == original.Kafka || listed == loaded.Kafka, false)
			}
		}
		copies, changes = append(copies, brokers...), append(changes, changed)
	}

	began := time.Now()
	for _, b := range copies {
		awaitFenced(b)
		harness.WantEqual(t, "produce", newDirectClient(b).produce("first", 1, "three") != nil, true)
	}
	for again := true; again; again = time.Since(began) < *copyFor {
		for range 2 {
			old.ServeCommand().Fails(t, 1, "behind the store", "--read-only")
		}
		deletesAnObject(original)
		l.awaitFlow()
	}
	for _, b := range copies {
		b.Signal(syscall.SIGTERM)
		b.WantExit(0)
	}
	for _, changed := range changes {
		harness.WantEqual(t, "a copy's changes to the bucket", changed.Load(), 0)
	}

	stopLoad()
	original.Stop()
	loaded.Stop()
	original = s.Start("--listen", loaded.Kafka)
	lost, doubled := l.finish(original)
	t.Logf("the copies ran for %v beside %d records", time.Since(began).Round(time.Second), len(l.acked))
	harness.WantEqual(t, "lost and doubled", [2]int{lost, doubled}, [2]int{})
	harness.WantEqual(t, "records", asLines(original.Read("first", 2)), "one\ntwo\n")
	deletesAnObject(original)
	auditCommand(original, "check", "--deep").Succeeds(t)
	original.Stop()
}

// startOnFreshCopy starts two brokers on a copy, and deletes every topic there. If the
// marker passes the copy before that is done, it takes another.
func startOnFreshCopy(take func() (*harness.Stack, *atomic.Int64)) ([]*harness.Broker, *atomic.Int64) {
	for attempt := 1; ; attempt++ {
		staging, changes := take()
		brokers := []*harness.Broker{staging.TryStart(staging.ServeCommand()), staging.TryStart(staging.ServeCommand())}
		if brokers[0].Kafka != "" && brokers[1].Kafka != "" {
			deleted, err := brokers[0].Admin().DeleteTopics(harness.Context(staging.T), "first", historyTopic)
			if err == nil && deleted.Error() == nil {
				return brokers, changes
			}
		}
		if attempt == 5 {
			staging.T.Fatalf("no copy was fresh enough to serve:\n%s", brokers[1].Stderr.String())
		}
		brokers[0].Kill()
		brokers[1].Kill()
	}
}

func listedBrokers(b *harness.Broker) (addresses []string) {
	b.T.Helper()
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(harness.Context(b.T), newDirectClient(b).broker)
	harness.Must(b.T, err)
	for _, listed := range metadata.Brokers {
		addresses = append(addresses, net.JoinHostPort(listed.Host, strconv.Itoa(int(listed.Port))))
	}
	return addresses
}

func TestACopyCanBeReadButNotRestoredBesideItsOriginal(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	original := s.Start()
	original.Write("orders", "one", "two")
	staging, changes := loadCopy(s, backUp(s))
	original.Write("orders", "three")

	restoreCommand(staging).Fails(t, 1, "a broker is using the store", "--read-only")
	testenv.Eventually(t, "the marker to pass the copy", func() bool { return markerHasPassed(s, staging) })
	reader := staging.Start("--read-only")
	awaitReadiness(reader, true)
	harness.WantEqual(t, "records", reader.Ebb("consume", "orders", "--group=staging").Succeeds(t), "one\ntwo\n")
	harness.WantEqual(t, "records after the group's commit", reader.Ebb("consume", "orders", "--group=staging").Succeeds(t), "")
	harness.WantEqual(t, "produce", newDirectClient(reader).produce("orders", 1, "refused"), error(kerr.PolicyViolation))
	reader.Ebb("produce", "orders").WithInput("refused\n").Fails(t, 1, "read-only")
	reader.Ebb("topic", "delete", "orders").Fails(t, 1, "read-only")
	auditCommand(reader, "config", "set", "--cluster", "retention.ms=1").Fails(t, 1, "read-only")
	auditCommand(reader, "check", "--delete-unknown").Fails(t, 1, "read-only")
	auditCommand(reader, "jobs", "run", "cleaner").Run(t, 1)
	harness.WantEqual(t, "jobs that are off", strings.Count(auditCommand(reader, "jobs", "list").Succeeds(t), " off"), 6)
	reader.Signal(syscall.SIGTERM)
	reader.WantExit(0)
	harness.WantEqual(t, "the copy's changes to the bucket", changes.Load(), 0)

	original.Stop()
	original = s.Start()
	harness.WantEqual(t, "records", original.Ebb("consume", "orders").Succeeds(t), "one\ntwo\nthree\n")
	original.Stop()
}

func TestARunningBrokerWhoseDatabaseIsBehindRefusesWritesUntilItIsBackOrRestored(t *testing.T) {
	t.Parallel()
	s, pair := replicatedStack(t)
	b := s.Start()
	b.Write("orders", "one")
	pair.AwaitStandby()
	stale := &harness.Stack{T: t, Database: pair.PromoteCopy()}
	b.Write("orders", "lost")
	testenv.Eventually(t, "the marker to pass the standby", func() bool { return markerHasPassed(s, stale) })

	pair.Lead(stale.Database)
	awaitFenced(b)
	b.Ebb("topic", "delete", "orders").Fails(t, 1, "ebb restore")
	auditCommand(b, "jobs", "run", "retention").Fails(t, 1, "ebb restore")
	harness.WantEqual(t, "produce", newDirectClient(b).produce("orders", 1, "refused"), error(kerr.KafkaStorageError))

	pair.Lead(pair.Primary())
	awaitReadiness(b, true)
	writeOrders(b, []string{"lost too"})
	harness.WantEqual(t, "epoch", leaderEpoch(b, "orders"), 0)

	// A database that is turned back in place keeps its timeline.
	execSQL(s, "ALTER TABLE marker_tokens RENAME TO kept; CREATE TABLE marker_tokens (LIKE kept)")
	awaitFenced(b)
	b.AwaitMetric(`ebb_job_cycles_total{name="delivery",outcome="error"}`, b.Metric(`ebb_job_cycles_total{name="delivery",outcome="error"}`)+1)
	harness.WantEqual(t, "produce", newDirectClient(b).produce("orders", 1, "refused"), error(kerr.KafkaStorageError))
	execSQL(s, "DROP TABLE marker_tokens; ALTER TABLE kept RENAME TO marker_tokens")
	awaitReadiness(b, true)
	b.Signal(syscall.SIGTERM)
	b.WantExit(0)

	// The broker had not yet watched the marker again, so it left it open.
	pair.Lead(stale.Database)
	report := restoreReport(s)
	harness.WantEqual(t, "behind", report.Behind, true)
	harness.WantEqual(t, "the epoch is from the clock", report.LeaderEpoch > 1000, true)
	harness.WantEqual(t, "unknown objects", report.Unknown.Objects, 2)
	b = s.Start()
	b.Write("orders", "two")
	harness.WantEqual(t, "records", b.Ebb("consume", "orders").Succeeds(t), "one\ntwo\n")
	harness.WantEqual(t, "epoch", leaderEpoch(b, "orders"), report.LeaderEpoch)
	b.Stop()
}
