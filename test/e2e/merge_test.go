package e2e

import (
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const (
	mergeAtOnce  = "--merge-delay=1ms"
	mergedBytes  = `ebb_merger_bytes_total{operation="written"}`
	thinObjects  = 20
	thinPerFlush = 3
)

// startWithThinTopic returns a broker whose merger is paused, and would find work.
func startWithThinTopic(s *harness.Stack, flags ...string) *harness.Broker {
	b := s.Start(append(flags, mergeAtOnce)...)
	b.JobsCommand("pause", "merger").Succeeds(s.T)
	fillPartitions(b, "thin", thinPerFlush, thinObjects)
	return b
}

// replayThin reads the first records of each partition, one batch a fetch.
func replayThin(b *harness.Broker) string {
	client := b.Client(kgo.ConsumeTopics("thin"), kgo.FetchMaxPartitionBytes(1))
	defer client.Close()
	var lines []string
	for len(lines) < thinObjects*thinPerFlush {
		fetches := client.PollFetches(harness.Context(b.T))
		harness.Must(b.T, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			if r.Offset < thinObjects {
				lines = append(lines, fmt.Sprintf("%d@%d at %d %s", r.Partition, r.Offset, r.Timestamp.UnixMilli(), payload(r)))
			}
		})
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func noneStored(s *harness.Stack, keys []string) bool {
	return !slices.ContainsFunc(s.DataKeys(), func(key string) bool { return slices.Contains(keys, key) })
}

func TestAReplayAndABackupOutliveTheObjectsThatAreMerged(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := startWithThinTopic(s)
		want, backup := replayThin(b), backUp(s)
		harness.Must(t, newDirectClient(b).produce("thin", thinPerFlush, "after the backup"))
		sources := s.DataKeys()
		b.Stop()

		b = s.Start(mergeAtOnce, "--cache-size=1")
		b.JobsCommand("resume", "merger").Succeeds(t)
		testenv.Eventually(t, "the sources to go", func() bool {
			harness.WantEqual(t, "a replay", replayThin(b), want)
			return noneStored(s, sources)
		})
		harness.WantEqual(t, "objects", len(s.DataKeys()), 1)
		harness.WantEqual(t, "a replay afterwards", replayThin(b), want)
		harness.WantText(t, cli(b, "check --deep").Succeeds(t), "3 extents")
		b.Stop()

		loadBackup(s, backup)
		report := restoreReport(s)
		harness.WantEqual(t, "moved records", report.Moved.Records, thinObjects*thinPerFlush)
		b = s.Start()
		harness.WantEqual(t, "bounds", partitionBounds(b, "thin"), "0-20 0-20 0-20")
		harness.WantEqual(t, "a replay of the backup", replayThin(b), want)
		cli(b, "check --deep").Succeeds(t)
		b.Stop()
	})
}

func isDownload(s *harness.Stack) func(*http.Request) bool {
	return func(r *http.Request) bool { return r.Method == http.MethodGet && path.Base(r.URL.Path) != s.MarkerKey }
}

func TestAStopDoesNotWaitForARewrite(t *testing.T) {
	t.Parallel()
	allAtOnce(t, map[string]func(*harness.Stack) func(*http.Request) bool{
		"in a read": isDownload, "in its upload": func(s *harness.Stack) func(*http.Request) bool { return s.IsUpload },
	}, func(t *testing.T, request func(*harness.Stack) func(*http.Request) bool) {
		s := harness.SharedStack(t)
		store := s.ProxyStore()
		b := startWithThinTopic(s, "--shutdown-grace=1h")
		want := replayThin(b)
		hung := store.HoldReplies(request(s))
		b.JobsCommand("resume", "merger").Succeeds(t)
		harness.Await(t, "the rewrite", hung)
		b.Stop() // the timeout of a request or of the cycle would have been logged

		store.Resume()
		b = s.Start(mergeAtOnce)
		b.AwaitMetric(mergedBytes, 1)
		harness.WantEqual(t, "a replay", replayThin(b), want)
		b.Stop()
	})
}

func TestRetentionAndDeliveryGoOnWhileARewriteWaitsForTheStore(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	store := s.ProxyStore()
	b := startWithThinTopic(s)
	b.Write("orders", "one")
	b.Write("dead", "one")
	b.CreateTopicWith("later", 1, "delay.enable=true")
	sendTogether(b, newBatcher(b, "later"), harness.RecordWithHeaders("one", "x-delay", "86400000"))

	hung := store.HoldReplies(func(r *http.Request) bool { return isDownload(s)(r) || isDelete(r) })
	b.JobsCommand("resume", "merger").Succeeds(t)
	harness.Await(t, "the rewrite", hung)
	b.DeleteTopic("dead") // the cleaner would take the other worker
	awaitWholeCycle(b, "retention")
	awaitWholeCycle(b, "sweeper")

	b.RunConfig("set --topic orders retention.ms=1")
	b.DelayedCommand("reschedule", "later", "--all", "--to=now").Succeeds(t)
	awaitOrdersBounds(b, "1-1")
	testenv.Eventually(t, "the delivery", func() bool { return partitionBounds(b, "later") == "0-1" })
	harness.WantEqual(t, "bytes merged", b.Metric(mergedBytes), 0)
	harness.WantEqual(t, "the cleaner has had a worker", strings.Contains(b.Logged(slog.LevelWarn), `"cleaner"`), false)
}
