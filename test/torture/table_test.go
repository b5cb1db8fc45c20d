package torture

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// tableTopic is compacted. It shares objects with the others, and has a checker of its own, as
// its offsets have gaps.
const tableTopic = "table"

// tableClients write a few keys over and over, and read them from the start again and again.
type tableClients struct {
	*tortureClients

	mu           sync.Mutex
	acknowledged map[position]*kgo.Record
	seen         map[position]string
}

func startTableClients(writing, reading context.Context, c *tortureClients, random *rand.Rand) *tableClients {
	t := &tableClients{tortureClients: c, acknowledged: map[position]*kgo.Record{}, seen: map[position]string{}}
	_, err := c.admin.CreateTopic(harness.Context(c.t), torturePartitions, -1, map[string]*string{
		"cleanup.policy": new("compact"), "delete.retention.ms": new("1000"), "min.cleanable.dirty.ratio": new("0"),
	}, tableTopic)
	harness.Must(c.t, err)
	c.writers.Go(func() { t.write(writing, random) })
	c.readers.Go(func() {
		for reading.Err() == nil {
			ctx, cancel := context.WithTimeout(reading, 3*time.Second)
			t.read(ctx, func(*kgo.Record) bool { return true })
			cancel()
		}
	})
	return t
}

func positionOf(r *kgo.Record) position {
	return position{topicPartition{r.Topic, r.Partition}, r.Offset}
}

// contentOf has all that compaction must keep of a record.
func contentOf(r *kgo.Record) string {
	return fmt.Sprintf("%s=%q null=%t at %d with %q", r.Key, r.Value, r.Value == nil, r.Timestamp.UnixMilli(), r.Headers)
}

func (t *tableClients) write(ctx context.Context, random *rand.Rand) {
	client := t.client()
	for serial := 0; ticks(ctx, 15*time.Millisecond); serial++ {
		if time.Now().Unix()%2 == 1 {
			continue // as for the other records that are kept
		}
		key := random.Int32N(60)
		record := &kgo.Record{
			Topic: tableTopic, Partition: key % torturePartitions, Key: fmt.Append(nil, key),
			Headers: []kgo.RecordHeader{{Key: "serial", Value: fmt.Append(nil, serial)}},
		}
		if random.IntN(4) > 0 {
			record.Value = fmt.Append(nil, "value ", serial)
		}
		client.Produce(t.t.Context(), record, func(r *kgo.Record, err error) {
			if err != nil {
				t.history.addViolation("the producer of the table got an error: %v", err)
				return
			}
			t.mu.Lock()
			defer t.mu.Unlock()
			t.acknowledged[positionOf(r)] = r
		})
	}
	if err := client.Flush(harness.Context(t.t)); err != nil {
		t.history.addViolation("the producer of the table could not flush: %v", err)
	}
}

// read goes through the topic from its start, for as long as more says.
func (t *tableClients) read(ctx context.Context, more func(*kgo.Record) bool) {
	client := t.client(kgo.ConsumeTopics(tableTopic))
	defer client.Close()
	for goOn := true; goOn && ctx.Err() == nil; {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(topic string, partition int32, err error) {
			if _, lost := errors.AsType[*kgo.ErrDataLoss](err); lost || errors.Is(err, kerr.CorruptMessage) {
				t.history.addViolation("a fetch of %s/%d failed: %v", topic, partition, err)
			}
		})
		fetches.EachRecord(func(r *kgo.Record) {
			at, content := positionOf(r), contentOf(r)
			t.mu.Lock()
			defer t.mu.Unlock()
			if before, ok := t.seen[at]; ok && before != content {
				t.history.addViolation("%v was %s and is now %s", at, before, content)
			}
			t.seen[at], goOn = content, more(r)
		})
	}
}

// awaitCompacted ends once each partition has been compacted to its end.
func (t *tableClients) awaitCompacted() {
	t.endLeases() // only once, as a step that loses its lease begins again
	testenv.Eventually(t.t, "the table to be compacted", func() bool {
		var compacted int
		harness.Must(t.t, t.tables.QueryRow(`SELECT count(*) FROM logs WHERE compacted_to > 0 AND compacted_to = end_offset`).Scan(&compacted))
		return compacted == torturePartitions
	})
}

// check reads the topic once more, after all writes, and compares it with what was acknowledged.
func (t *tableClients) check() {
	want, lasts := map[string]string{}, map[int32]int64{}
	for _, r := range slices.SortedFunc(maps.Values(t.acknowledged), func(a, b *kgo.Record) int { return int(a.Offset - b.Offset) }) {
		applyTo(want, r)
		lasts[r.Partition] = r.Offset
	}
	got := map[string]string{}
	t.read(harness.Context(t.t), func(r *kgo.Record) bool {
		if applyTo(got, r); r.Offset == lasts[r.Partition] {
			delete(lasts, r.Partition)
		}
		return len(lasts) > 0
	})
	if len(lasts) > 0 || !maps.Equal(got, want) {
		t.history.addViolation("a reader has not reached the offsets %v, or ends with the table %v in place of %v", lasts, got, want)
	}
	for at, content := range t.seen {
		if r := t.acknowledged[at]; r == nil || contentOf(r) != content {
			t.history.addViolation("%v is %s, which was not acknowledged there", at, content)
		}
	}
}

func applyTo(table map[string]string, r *kgo.Record) {
	table[string(r.Key)] = string(r.Value)
	if r.Value == nil {
		delete(table, string(r.Key))
	}
}
