package e2e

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
	"github.com/ebbstream/ebb/test/harness"
)

// auditCommand is `ebb check` or `ebb explain`, aimed at this broker.
func auditCommand(b *harness.Broker, args ...string) harness.Command {
	return harness.Ebb(args...).WithEnv("EBB_ADMIN=" + b.HTTP)
}

// writeForKey stores a record and returns the key of its object.
func writeForKey(b *harness.Broker, topic, value string) string {
	before := b.Stack.DataKeys()
	b.Write(topic, value)
	return slices.DeleteFunc(b.Stack.DataKeys(), func(key string) bool { return slices.Contains(before, key) })[0]
}

func TestALostOrCorruptObjectFailsItsFetchAndIsNamedByCheck(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b, store := s.Start(), s.OpenStore()
		b.Write("orders", "zero")
		lost, corrupt := writeForKey(b, "orders", "one"), writeForKey(b, "orders", "two")
		b.Write("orders", "three")
		harness.WantText(t, auditCommand(b, "check", "--deep").Succeeds(t), "1 partition, 4 extents, 0 delayed records and 4 objects", "No findings")
		b.Stop() // with it goes the cache

		_, err := store.Delete(t.Context(), []string{lost})
		harness.Must(t, err)
		data, err := store.Get(t.Context(), corrupt, 0, 1<<20)
		harness.Must(t, err)
		harness.Must(t, store.Put(t.Context(), corrupt, []byte(strings.Replace(string(data), "two", "TWO", 1))))

		b = s.Start()
		for _, offset := range []int64{1, 2} {
			// By default franz-go retries this error without a word.
			consumer := b.Client(kgo.KeepRetryableFetchErrors(), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"orders": {0: kgo.NewOffset().At(offset)}}))
			if err := consumer.PollFetches(harness.Context(t)).Err(); !errors.Is(err, kerr.CorruptMessage) {
				t.Errorf("a fetch from %d gave %v", offset, err)
			}
			consumer.Close()
		}
		missing := "missing: topic orders, partition 0, offset 1, object " + lost
		stdout, stderr := auditCommand(b, "check").Run(t, 1)
		harness.WantText(t, stderr, "An extent is a run of")
		harness.WantText(t, stdout+stderr, missing, "1 finding: 1 missing")
		stdout, _ = auditCommand(b, "check", "--deep").Run(t, 1)
		harness.WantText(t, stdout, missing, "corrupt: topic orders, partition 0, offset 2, object "+corrupt, "CRC")
		stdout, _ = auditCommand(b, "check", "--json").Run(t, 1)
		harness.WantText(t, stdout, `{"finding":{"kind":"missing","object":"`+lost+`","topic":"orders","partition":0,"offsets":{"first":1,"last":1}`,
			"\n"+`{"summary":{"findings":{"missing":1}`)

		// Giving the records up is the way back to a clean cluster.
		b.Ebb("topic", "trim", "orders", "--before=3").Succeeds(t)
		testenv.Eventually(t, "the trimmed objects to go", func() bool { return len(s.DataKeys()) == 1 })
		auditCommand(b, "check", "--deep").Succeeds(t)
		harness.WantEqual(t, "records", b.Ebb("consume", "orders").Succeeds(t), "three\n")
	})
}

func TestCheckHasAnOldUnknownObjectDeletedOnlyOnItsFlag(t *testing.T) {
	t.Parallel()
	s := harness.EmbeddedStack(t)
	b := s.Start()
	key := writeForKey(b, "gone", "one")
	b.DeleteTopic("gone")
	b.AwaitMetric(`ebb_cleaner_objects_total{outcome="deleted"}`, 1)
	for _, name := range []string{key, "backup.tar"} {
		path, old := filepath.Join(s.DataDir, "objects", name), time.Now().Add(-48*time.Hour)
		harness.Must(t, errors.Join(os.WriteFile(path, []byte("x"), 0o600), os.Chtimes(path, old, old)))
	}

	stdout, _ := auditCommand(b, "check").WithEnv("EBB_DELETE_UNKNOWN=true").Run(t, 1)
	harness.WantText(t, stdout, "unknown: object "+key, "1 key that this cluster did not make, such as backup.tar")
	auditCommand(b, "check", "--delete-unknown", "--dry-run").Fails(t, 1, "up to 1 unknown object (1 B)", "dry run")
	auditCommand(b, "check", "--delete-unknown").OnTerminal(t).Asks("up to 1 unknown object (1 B)").Type("n\n").Ends(1, "nothing was changed")
	auditCommand(b, "check", "--delete-unknown").OnTerminal(t).Asks().Type("y\n").Ends(1, "Queued 1 unknown object")
	testenv.Eventually(t, "the unknown object to go", func() bool { return slices.Equal(s.DataKeys(), []string{"backup.tar"}) })
	auditCommand(b, "check").Succeeds(t)
	b.Stop()
}

func TestACheckShowsProgressAndNeitherHoldsUpAStopNorPassesAfterOne(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	store := s.ProxyStore()
	b := s.Start()
	store.HoldReplies(func(r *http.Request) bool { return r.URL.Query().Has("list-type") })
	check := auditCommand(b, "check").Start(t)
	testenv.Eventually(t, "progress", func() bool { return strings.Contains(check.Stderr.String(), "listing the store") })
	b.Write("orders", "one")
	b.Stop()
	check.WantExit(1)
	harness.WantText(t, check.Stderr.String(), "the check did not finish")
	harness.WantEqual(t, "output", check.Stdout.String(), "")
}

func TestABusyClusterHasNoFindings(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start("--flush-interval=10ms")
		for _, topic := range [][]string{
			{"brief", "--set=retention.ms=300"},
			{"small", "--set=retention.bytes=500"},
			{"later", "--set=retention.ms=300", "--set=delay.enable=true"},
		} {
			b.Ebb(append([]string{"topic", "create", "--partitions=3"}, topic...)...).Succeeds(t)
		}
		load, stop := context.WithCancel(t.Context())
		var producing sync.WaitGroup
		defer producing.Wait()
		defer stop()
		producer := b.Client(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerLinger(0))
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
		b.AwaitMetric(deleted, 1)
		// Until the cleaner has been at work three times between the checks.
		for cycles, last := 0, b.Metric(deleted); cycles < 3; {
			if stdout := auditCommand(b, "check", "--deep").Succeeds(t); !strings.Contains(stdout, "9 partitions") {
				t.Fatal(stdout)
			}
			if now := b.Metric(deleted); now > last {
				cycles, last = cycles+1, now
			}
		}
	})
}
