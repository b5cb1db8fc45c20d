package test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/dirstore"
	"github.com/ebbstream/ebb/objectstore/s3store"
)

// auditCommand is `ebb check` or `ebb explain`, aimed at this broker.
func (b *broker) auditCommand(args ...string) command {
	return ebb(args...).withEnv("EBB_ADMIN=" + b.http)
}

// storeToDamage opens the object store behind the brokers' backs.
func (s *stack) storeToDamage() objectstore.Store {
	if s.store == "" {
		store, err := dirstore.Open(filepath.Join(s.dataDir, "objects"))
		must(s.t, err)
		return store
	}
	store, err := s3store.Open(s.t.Context(), s.store)
	must(s.t, err)
	s.t.Cleanup(func() { store.Close() })
	return store
}

// writeForKey stores a record and returns the key of its object.
func (b *broker) writeForKey(topic, value string) string {
	before := b.stack.dataKeys()
	b.write(topic, value)
	return slices.DeleteFunc(b.stack.dataKeys(), func(key string) bool { return slices.Contains(before, key) })[0]
}

func TestALostOrCorruptObjectFailsItsFetchAndIsNamedByCheck(t *testing.T) {
	onEachStack(t, func(t *testing.T, s *stack) {
		b, store := s.start(), s.storeToDamage()
		b.write("orders", "zero")
		lost, corrupt := b.writeForKey("orders", "one"), b.writeForKey("orders", "two")
		b.write("orders", "three")
		wantText(t, b.auditCommand("check", "--deep").succeeds(t), "1 partition, 4 extents, 0 delayed records and 4 objects", "No findings")
		b.stop() // with it goes the cache

		_, err := store.Delete(t.Context(), []string{lost})
		must(t, err)
		data, err := store.Get(t.Context(), corrupt, 0, 1<<20)
		must(t, err)
		must(t, store.Put(t.Context(), corrupt, []byte(strings.Replace(string(data), "two", "TWO", 1))))

		b = s.start()
		for _, offset := range []int64{1, 2} {
			// By default franz-go retries this error without a word.
			consumer := b.client(kgo.KeepRetryableFetchErrors(), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"orders": {0: kgo.NewOffset().At(offset)}}))
			if err := consumer.PollFetches(guarded(t)).Err(); !errors.Is(err, kerr.CorruptMessage) {
				t.Errorf("a fetch from %d gave %v", offset, err)
			}
			consumer.Close()
		}
		missing := "missing: topic orders, partition 0, offset 1, object " + lost
		stdout, stderr := b.auditCommand("check").run(t, 1)
		wantText(t, stderr, "An extent is a run of")
		wantText(t, stdout+stderr, missing, "1 finding: 1 missing")
		stdout, _ = b.auditCommand("check", "--deep").run(t, 1)
		wantText(t, stdout, missing, "corrupt: topic orders, partition 0, offset 2, object "+corrupt, "CRC")
		stdout, _ = b.auditCommand("check", "--json").run(t, 1)
		wantText(t, stdout, `{"finding":{"kind":"missing","object":"`+lost+`","topic":"orders","partition":0,"offsets":{"first":1,"last":1}`,
			"\n"+`{"summary":{"findings":{"missing":1}`)

		// Giving the records up is the way back to a clean cluster.
		b.ebb("topic", "trim", "orders", "--before=3").succeeds(t)
		testenv.Eventually(t, "the trimmed objects to go", func() bool { return len(s.dataKeys()) == 1 })
		b.auditCommand("check", "--deep").succeeds(t)
		wantEqual(t, "records", b.ebb("consume", "orders").succeeds(t), "three\n")
	})
}

func TestCheckHasAnOldUnknownObjectDeletedOnlyOnItsFlag(t *testing.T) {
	t.Parallel()
	s := embeddedStack(t)
	b := s.start()
	key := b.writeForKey("gone", "one")
	b.deleteTopic("gone")
	b.awaitMetric(`ebb_cleaner_objects_total{outcome="deleted"}`, 1)
	for _, name := range []string{key, "backup.tar"} {
		path, old := filepath.Join(s.dataDir, "objects", name), time.Now().Add(-48*time.Hour)
		must(t, errors.Join(os.WriteFile(path, []byte("x"), 0o600), os.Chtimes(path, old, old)))
	}

	stdout, _ := b.auditCommand("check").withEnv("EBB_DELETE_UNKNOWN=true").run(t, 1)
	wantText(t, stdout, "unknown: object "+key, "1 key that this cluster did not make, such as backup.tar")
	stdout, _ = b.auditCommand("check", "--delete-unknown").run(t, 1)
	wantText(t, stdout, "Queued 1 unknown object")
	testenv.Eventually(t, "the unknown object to go", func() bool { return slices.Equal(s.dataKeys(), []string{"backup.tar"}) })
	b.auditCommand("check").succeeds(t)
	b.stop()
}

func TestACheckShowsProgressAndNeitherHoldsUpAStopNorPassesAfterOne(t *testing.T) {
	t.Parallel()
	s := sharedStack(t)
	store := s.proxyStore()
	b := s.start()
	store.holdReplies(func(r *http.Request) bool { return r.URL.Query().Has("list-type") })
	check := b.auditCommand("check").start(t)
	testenv.Eventually(t, "progress", func() bool { return strings.Contains(check.stderr.String(), "listing the store") })
	b.write("orders", "one")
	b.stop()
	check.wantExit(1)
	wantText(t, check.stderr.String(), "the check did not finish")
	wantEqual(t, "output", check.stdout.String(), "")
}

func TestABusyClusterHasNoFindings(t *testing.T) {
	onEachStack(t, func(t *testing.T, s *stack) {
		b := s.start("--flush-interval=10ms")
		for _, topic := range [][]string{
			{"brief", "--set=retention.ms=300"},
			{"small", "--set=retention.bytes=500"},
			{"later", "--set=retention.ms=300", "--set=delay.enable=true"},
		} {
			b.ebb(append([]string{"topic", "create", "--partitions=3"}, topic...)...).succeeds(t)
		}
		load, stop := context.WithCancel(t.Context())
		var producing sync.WaitGroup
		defer producing.Wait()
		defer stop()
		producer := b.client(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerLinger(0))
		producing.Go(func() {
			for i := 0; load.Err() == nil; i++ {
				delay := []kgo.RecordHeader{{Key: "x-delay", Value: fmt.Append(nil, 1+i%7*100)}}
				results := producer.ProduceSync(load, &kgo.Record{Topic: "brief"}, &kgo.Record{Topic: "small"},
					&kgo.Record{Topic: "later", Headers: delay}, &kgo.Record{Topic: "later", Headers: delay}, &kgo.Record{Topic: "later"})
				if err := results.FirstErr(); err != nil && load.Err() == nil {
					t.Errorf("produce: %v", err)
				}
			}
		})

		const deleted = `ebb_cleaner_objects_total{outcome="deleted"}`
		b.awaitMetric(deleted, 1)
		// Until the cleaner has been at work three times between the checks.
		for cycles, last := 0, b.metric(deleted); cycles < 3; {
			if stdout := b.auditCommand("check", "--deep").succeeds(t); !strings.Contains(stdout, "9 partitions") {
				t.Fatal(stdout)
			}
			if now := b.metric(deleted); now > last {
				cycles, last = cycles+1, now
			}
		}
	})
}
