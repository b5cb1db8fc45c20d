package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// replicatedStack is a shared stack whose database has a standby. Even the test's own
// sessions go through the address that follows a failover.
func replicatedStack(t testing.TB) (*harness.Stack, *testenv.ReplicatedPostgres) {
	pair := testenv.ReplicatePostgres(t)
	return harness.StackOn(t, pair.Proxy.URL), pair
}

// withFastRetries keeps a client from adding waits of its own to those of a failover.
func withFastRetries(options ...kgo.Opt) []kgo.Opt {
	return append(options, kgo.MetadataMinAge(100*time.Millisecond), kgo.AlwaysRetryEOF(), kgo.FetchMaxWait(time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }))
}

func numbered(prefix string, n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = prefix + strconv.Itoa(i)
	}
	return values
}

// writeOrders stores values in partition 0 of that topic with a new producer, in few objects.
func writeOrders(b *harness.Broker, values []string) {
	b.T.Helper()
	client := b.Client(withFastRetries(kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	defer client.Close()
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = kgo.StringRecord(value)
	}
	harness.Must(b.T, client.ProduceSync(harness.Context(b.T), records...).FirstErr())
}

func leaderEpoch(b *harness.Broker, topic string) int32 {
	b.T.Helper()
	topics, err := b.Admin().ListTopics(harness.Context(b.T), topic)
	harness.Must(b.T, err)
	return topics[topic].Partitions[0].LeaderEpoch
}

const (
	historyTopic      = "ledger"
	historyPartitions = 4
)

type logPosition struct {
	partition int32
	offset    int64
}

// failoverHistory is what producers were told and what consumers read, across failovers.
type failoverHistory struct {
	t *testing.T

	mu      sync.Mutex
	acked   map[string]logPosition           // by value
	served  map[int32]map[logPosition]string // by leader epoch
	readers []*historyReader
}

// historyReader is a consumer's copy of the topic, which it cuts back when it is told to.
type historyReader struct {
	logs [historyPartitions][]string
	read int
	cuts int
}

func newFailoverHistory(t *testing.T) *failoverHistory {
	return &failoverHistory{t: t, acked: map[string]logPosition{}, served: map[int32]map[logPosition]string{}}
}

// produce keeps a batch of so many records on its way to each partition, until stop.
func (l *failoverHistory) produce(id string, batch int, client *kgo.Client) (stop func()) {
	return untilStopped(l.t, func(ctx context.Context) {
		for n := 0; ctx.Err() == nil; n++ {
			records := make([]*kgo.Record, batch*historyPartitions)
			for i := range records {
				records[i] = &kgo.Record{Topic: historyTopic, Partition: int32(i % historyPartitions), Value: fmt.Append(nil, id, "-", n, "-", i)}
			}
			if err := client.ProduceSync(l.t.Context(), records...).FirstErr(); err != nil {
				l.t.Errorf("producer %s: %v", id, err)
				return
			}
			l.mu.Lock()
			for _, r := range records {
				l.acked[string(r.Value)] = logPosition{r.Partition, r.Offset}
			}
			l.mu.Unlock()
		}
	})
}

func (l *failoverHistory) consume(client *kgo.Client) {
	reader := &historyReader{}
	l.mu.Lock()
	l.readers = append(l.readers, reader)
	l.mu.Unlock()
	untilStopped(l.t, func(ctx context.Context) {
		for fetches := client.PollFetches(ctx); ctx.Err() == nil; fetches = client.PollFetches(ctx) {
			l.take(reader, fetches)
		}
	})
}

func (l *failoverHistory) take(reader *historyReader, fetches kgo.Fetches) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fetches.EachError(func(_ string, partition int32, err error) {
		if cut, ok := errors.AsType[*kgo.ErrDataLoss](err); ok {
			reader.logs[partition], reader.cuts = reader.logs[partition][:cut.ResetTo], reader.cuts+1
		} else {
			l.t.Errorf("a consumer got %v", err)
		}
	})
	fetches.EachRecord(func(r *kgo.Record) {
		at, value := logPosition{r.Partition, r.Offset}, string(r.Value)
		if l.served[r.LeaderEpoch] == nil {
			l.served[r.LeaderEpoch] = map[logPosition]string{}
		}
		if other, seen := l.served[r.LeaderEpoch][at]; seen && other != value {
			l.t.Errorf("%+v is both %s and %s in epoch %d", at, other, value, r.LeaderEpoch)
		}
		if next := len(reader.logs[r.Partition]); r.Offset != int64(next) {
			l.t.Errorf("a consumer got %+v in place of offset %d", at, next)
		}
		l.served[r.LeaderEpoch][at], reader.logs[r.Partition] = value, append(reader.logs[r.Partition], value)
		reader.read++
	})
}

func (l *failoverHistory) await(what string, holds func() bool) {
	l.t.Helper()
	testenv.Eventually(l.t, what, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return holds() || l.t.Failed()
	})
	if l.t.Failed() {
		l.t.FailNow()
	}
}

// awaitFlow waits until each consumer has read, in each partition, a record that is yet
// to be acknowledged.
func (l *failoverHistory) awaitFlow() {
	l.t.Helper()
	l.mu.Lock()
	old := make(map[string]bool, len(l.acked))
	for value := range l.acked {
		old[value] = true
	}
	l.mu.Unlock()
	l.await("records to flow", func() bool {
		for _, reader := range l.readers {
			for _, log := range reader.logs {
				const inFlight = 1000 // more than can be read before it is acknowledged
				if !slices.ContainsFunc(log[max(len(log)-inFlight, 0):], func(value string) bool {
					_, acked := l.acked[value]
					return acked && !old[value]
				}) {
					return false
				}
			}
		}
		return true
	})
}

// finish has a new consumer read the topic, waits until every copy is the same as its
// own, and returns the acknowledged records that it lacks and those that it has twice.
func (l *failoverHistory) finish(b *harness.Broker) (lost, doubled int) {
	l.t.Helper()
	ends, err := b.Admin().ListEndOffsets(harness.Context(l.t), historyTopic)
	harness.Must(l.t, err)
	l.consume(b.Client(withFastRetries(kgo.ConsumeTopics(historyTopic))...))
	last := l.readers[len(l.readers)-1]
	l.await("every consumer to hold what the log does", func() bool {
		for p, want := range last.logs {
			differs := func(reader *historyReader) bool { return !slices.Equal(reader.logs[p], want) }
			if int64(len(want)) != ends[historyTopic][int32(p)].Offset || slices.ContainsFunc(l.readers, differs) {
				return false
			}
		}
		return true
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	for value, at := range l.acked {
		if log := last.logs[at.partition]; at.offset >= int64(len(log)) || log[at.offset] != value {
			lost++
		}
	}
	for _, log := range last.logs {
		doubled += len(log) - len(slices.Compact(slices.Sorted(slices.Values(log))))
	}
	return lost, doubled
}
