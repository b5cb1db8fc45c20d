package compat

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const compactAtOnce = "--merge-delay=1ms"

// startCompacting starts a broker that compacts each record at once, whatever a program sets on its topics.
func startCompacting(s *harness.Stack) *harness.Broker {
	s.T.Helper()
	b := s.Start(compactAtOnce, "--listen", harness.NonEphemeralAddress(s.T))
	b.RunConfig("set --cluster log.cleaner.min.cleanable.ratio=0")
	return b
}

// restartCompacting replaces a broker of startCompacting with one at the same address.
func restartCompacting(b *harness.Broker) *harness.Broker {
	b.T.Helper()
	b.Stop()
	return b.Stack.Start(compactAtOnce, "--listen", b.Kafka)
}

// readToEnd returns the committed records of a topic, by partition and offset.
func readToEnd(b *harness.Broker, topic string) []*kgo.Record {
	b.T.Helper()
	return readUpTo(b, topic, stableEnds(b, topic), kgo.ReadCommitted())
}

// stableEnds returns the last stable offsets that are not 0.
func stableEnds(b *harness.Broker, topic string) map[int32]int64 {
	b.T.Helper()
	admin := b.Admin()
	defer admin.Close()
	listed, err := admin.ListCommittedOffsets(harness.Context(b.T), topic)
	harness.Must(b.T, errors.Join(err, listed.Error()))
	ends := map[int32]int64{}
	for partition, end := range listed[topic] {
		if end.Offset > 0 {
			ends[partition] = end.Offset
		}
	}
	return ends
}

func readUpTo(b *harness.Broker, topic string, ends map[int32]int64, level kgo.IsolationLevel) []*kgo.Record {
	b.T.Helper()
	records := b.ReadUpTo(topic, maps.Clone(ends), kgo.FetchIsolationLevel(level), kgo.FetchMaxWait(100*time.Millisecond))
	records = slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Attrs.IsControl() || r.Offset >= ends[r.Partition] })
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return int(a.Partition - b.Partition) })
	return records
}

// awaitCompacted waits until a topic has one record for each key, and returns them. It must have had more.
func awaitCompacted(b *harness.Broker, topic string) (records []*kgo.Record) {
	b.T.Helper()
	testenv.Eventually(b.T, topic+" to be compacted", func() bool {
		records = readToEnd(b, topic)
		keys := map[string]bool{}
		for _, r := range records {
			keys[fmt.Sprintf("%d %s", r.Partition, r.Key)] = true
		}
		return len(keys) == len(records)
	})
	written := b.SumOfEndOffsets(topic)
	if len(records) == 0 || len(records) >= written {
		b.T.Fatalf("%s has %d records at %d offsets, which shows no compaction", topic, len(records), written)
	}
	b.T.Logf("%s has %d of %d records left", topic, len(records), written)
	return records
}

// awaitResult waits until got returns want, and fails with the last result.
func awaitResult(t testing.TB, what string, got func() string, want string) {
	t.Helper()
	var last string
	defer func() {
		if last != want {
			t.Logf("%s:\n%s\nwant:\n%s", what, last, want)
		}
	}()
	testenv.Eventually(t, what, func() bool {
		last = got()
		return last == want
	})
}

// awaitWhileRunning is awaitResult for what a process should bring about.
func awaitWhileRunning(p *harness.Process, what string, got func() string, want string) {
	p.T.Helper()
	awaitResult(p.T, what, func() string {
		if !p.Running() {
			p.T.Fatalf("the program exited during the wait for %s", what)
		}
		return got()
	}, want)
}

// exampleInManual returns the first block of code under a heading of docs/moving-from-kafka.md.
func exampleInManual(t testing.TB, heading string) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/moving-from-kafka.md")
	harness.Must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	parts := strings.Split(section, "```")
	if len(parts) < 3 {
		t.Fatalf("docs/moving-from-kafka.md has no example under %q", heading)
	}
	_, code, _ := strings.Cut(parts[1], "\n")
	return code
}

// propertiesFile returns the path of a file with the manual's properties, and more lines that override them.
func propertiesFile(t *testing.T, heading string, more ...string) string {
	t.Helper()
	return toolFile(t, exampleInManual(t, heading)+strings.Join(more, "\n"))
}
