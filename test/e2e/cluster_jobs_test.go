package e2e

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// deleteLog notes every key that brokers ask the store to delete.
type deleteLog struct {
	mu   sync.Mutex
	keys []string
}

func logDeletes(s *harness.Stack) *deleteLog {
	deletes := &deleteLog{}
	s.Flags = append(s.Flags, "--object-store", testenv.ProxyS3(s.T, s.Store, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if isDelete(r) {
				if err := deletes.note(r); err != nil {
					s.T.Error(err)
				}
			}
			next.ServeHTTP(w, r)
		})
	}))
	return deletes
}

func (d *deleteLog) note(r *http.Request) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	var request struct {
		Keys []string `xml:"Object>Key"`
	}
	if !testenv.IsBulkDelete(r) {
		request.Keys = []string{r.URL.Path}
	} else if err := xml.Unmarshal(body, &request); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range request.Keys {
		d.keys = append(d.keys, path.Base(key))
	}
	return nil
}

func (d *deleteLog) sorted() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(slices.Values(d.keys))
}

func TestThreeBrokersShareABacklogAndRepeatNothing(t *testing.T) {
	t.Parallel()
	const partitions, objects = 90, 36
	s, _ := routedStack(t, true)
	deletes, session := logDeletes(s), s.PostgresConn()
	// With these caps the backlog outlasts a few cycles of each broker.
	s.Flags = append(s.Flags, "--retention-max-partitions=10", "--cleaner-max-objects=4")
	brokers := []*harness.Broker{s.Start(), s.Start(), s.Start()}
	fillPartitions(brokers[0], "orders", partitions, objects)
	backlog, stored := s.DataKeys(), harness.QueryInt(t, session, "SELECT sum(end_position) FROM logs")

	newDirectClient(brokers[0]).configure("orders", "retention.ms", "1")
	s.AwaitOnlyMarker()
	const trimmed, deleted = `ebb_retention_trimmed_bytes_total{reason="time"}`, `ebb_cleaner_objects_total{outcome="deleted"}`
	testenv.Eventually(t, "the last deletes to be counted", func() bool { return sumOfMetric(deleted, brokers...) >= objects })

	harness.WantEqual(t, "deleted keys", sortedWords(deletes.sorted()), sortedWords(backlog))
	harness.WantEqual(t, "objects counted as deleted", sumOfMetric(deleted, brokers...), objects)
	// Each trim that moves a start takes a number of this sequence.
	harness.WantEqual(t, "trims", harness.QueryInt(t, session, "SELECT last_value FROM purges_id_seq"), partitions)
	harness.WantEqual(t, "bytes counted as trimmed", sumOfMetric(trimmed, brokers...), float64(stored))
	for _, series := range []string{trimmed, deleted} {
		alone := slices.ContainsFunc(brokers, func(b *harness.Broker) bool { return b.Metric(series) == sumOfMetric(series, brokers...) })
		harness.WantEqual(t, "one broker did all of "+series, alone, false)
	}
	for _, b := range brokers {
		wantNoFailedCycle(b)
		b.Stop()
	}
}

func TestClaimOfADeadCleanerIsLeftAloneAndThenTakenOver(t *testing.T) {
	t.Parallel()
	const objects, claimed = 10, 4
	s, _ := routedStack(t, true)
	deletes, session := logDeletes(s), s.PostgresConn()
	store := newFailingRoute(s)
	dying := s.Start("--object-store", store.url, fmt.Sprint("--cleaner-max-objects=", claimed))
	fillPartitions(dying, "orders", 1, objects)
	backlog := s.DataKeys()
	store.fail(isDelete, neverAnswer)
	dying.DeleteTopic("orders")
	testenv.Eventually(t, "a claim", func() bool {
		return harness.QueryInt(t, session, "SELECT count(*) FROM objects WHERE state = 'condemned'") == claimed
	})
	dying.Kill()

	heirs := []*harness.Broker{s.Start(), s.Start()}
	testenv.Eventually(t, "all but the claim to go", func() bool {
		// A hedged upload leaves a requeued row until its TTL has passed.
		return harness.QueryInt(t, session, "SELECT count(*) FROM objects WHERE state <> 'requeued'") == claimed
	})
	harness.WantEqual(t, "objects left under the lease", len(s.DataKeys()), claimed)
	// As if the lease had run out.
	mustExec(t, session, "UPDATE objects SET delete_after = delete_after - 60000")
	s.AwaitOnlyMarker()
	harness.WantEqual(t, "deleted keys", sortedWords(deletes.sorted()), sortedWords(backlog))
	for _, b := range heirs {
		wantNoFailedCycle(b)
		b.Stop()
	}
}

func TestAdvisoryLockEndsWithItsHolder(t *testing.T) {
	t.Parallel()
	type ending struct{ cancelled, pooled bool }
	allAtOnce(t, map[string]ending{
		"cancelled": {true, false}, "cancelled via PgBouncer": {true, true},
		"cut off": {false, false}, "cut off via PgBouncer": {false, true},
	}, func(t *testing.T, e ending) {
		s, route := routedStack(t, e.pooled)
		database, blocker, observer := testenv.ProxyPostgres(t, route), s.PostgresConn(), s.PostgresConn()
		holder := s.Start("--control-plane", database.URL, "--jobs=retention", shortGrace)
		fillPartitions(holder, "orders", 1, 3)
		const advisory = `SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE datname = current_database() AND locktype = 'advisory'`

		// The purger takes its lock, and then waits for these rows.
		mustExec(t, blocker, "BEGIN; SELECT FROM objects FOR UPDATE")
		newDirectClient(holder).configure("orders", "retention.ms", "1")
		testenv.Eventually(t, "the purger to wait", func() bool { return harness.QueryInt(t, observer, advisory+" AND wait_event_type = 'Lock'") > 0 })
		if e.cancelled {
			holder.Signal(syscall.SIGTERM)
			holder.WantExit(0)
			// There is no waiting here, or the lock timeout would do the broker's work.
			harness.WantEqual(t, "holders still waiting at the exit", harness.QueryInt(t, observer, advisory+" AND wait_event_type = 'Lock'"), 0)
		} else {
			database.Refuse()
		}
		testenv.Eventually(t, "the lock to go", func() bool { return harness.QueryInt(t, observer, advisory) == 0 })

		mustExec(t, blocker, "ROLLBACK")
		harness.WantEqual(t, "extents that the holder left", harness.QueryInt(t, observer, "SELECT count(*) FROM extents"), 3)
		heir := s.Start()
		s.AwaitOnlyMarker()
		wantNoFailedCycle(heir)
		heir.Stop()
	})
}

func TestEveryFeatureWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	s, _ := routedStack(t, true)
	s.Flags = append(s.Flags, "--offsets-expiry=1s")
	first, second := s.Start(), s.Start()
	first.CreateTopic("orders", groupPartitions)
	newDirectClient(first).configure("orders", "dedupe.enable", "true", "delay.enable", "true")
	send := func(value, header, text string) {
		producer := first.Client(kgo.DefaultProduceTopic("orders"))
		record := &kgo.Record{Value: []byte(value), Headers: []kgo.RecordHeader{{Key: header, Value: []byte(text)}}}
		harness.Must(t, producer.ProduceSync(harness.Context(t), record).FirstErr())
	}
	send("original", "x-dedupe-id", "1")
	send("duplicate", "x-dedupe-id", "1")
	send("delayed", "x-delay", "500")
	reader := joinReaders(second)
	awaitRead(second, []string{"original", "delayed"}, reader)
	harness.WantEqual(t, "duplicates", sumOfMetric("ebb_dedupe_dropped_records_total", first, second), 1)
	reader.stop()

	newDirectClient(second).configure("orders", "retention.ms", "1")
	s.AwaitOnlyMarker()
	second.DeleteTopic("orders")
	session := s.PostgresConn()
	for _, table := range []string{"dedupe_ids", "producers", "offsets", "groups", "logs", "objects"} {
		testenv.Eventually(t, table+" to empty", func() bool { return harness.QueryInt(t, session, "SELECT count(*) FROM "+table) == 0 })
	}
	for _, b := range []*harness.Broker{first, second} {
		wantNoFailedCycle(b)
		b.Stop()
	}
}
