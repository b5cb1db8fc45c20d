package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const queuePartitions = 3

func TestKillsInsideTrimsPurgesAndDeliveriesLoseAndRepeatNothing(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		q := &busyQueue{t: t, read: map[string]map[queuePosition]string{"members": {}, "rereader": {}}}
		start := func(flags ...string) *harness.Broker {
			// With no cache, an object that is deleted too soon is missed.
			b := s.Start(append(flags, "--cache-size=1", "--flush-interval=20ms", "--group-initial-delay=0")...)
			q.mu.Lock()
			defer q.mu.Unlock()
			q.brokers = append(q.brokers, b)
			return b
		}
		b := start()
		b.CreateTopicWith("orders", queuePartitions, "delay.enable=true", "retention.consumed.enable=true", "retention.consumed.groups=members,rereader")
		stopProducing, stopMember, stopRereader := q.background(q.produce), q.background(q.readAsMember), q.background(q.reread)
		b.AwaitMetric(`ebb_retention_trimmed_bytes_total{reason="consumed"}`, 1)

		for _, at := range killPoints {
			if s.Database == "" {
				b.Kill()
				killInsideSQLite(s, at, start)
				b = start()
				q.awaitTraffic()
				continue
			}
			for _, inCommit := range []bool{false, true} { // b stays, and competes for the same work
				killInsidePostgres(s, at, inCommit, func(flags ...string) *harness.Broker {
					defer q.awaitTraffic() // so that it has clients when it dies
					return start(flags...)
				})
			}
		}

		stopProducing()
		testenv.Eventually(t, "the last delivery", func() bool { return listDelayed(b, "orders").Pending == 0 })
		each := len(q.acknowledged) / queuePartitions
		awaitOrdersBounds(b, strings.TrimSpace(strings.Repeat(fmt.Sprintf("%d-%d ", each, each), queuePartitions)))
		stopMember()
		stopRereader()
		for group := range q.read {
			q.wantEachOnce(group)
		}

		// As if the dead brokers' leases and uploads had run out.
		b.Kill()
		alterDatabase(s, `UPDATE objects SET delete_after = 0 WHERE state <> 'committed'`)
		b = s.Start()
		s.AwaitOnlyMarker()
		harness.WantEqual(t, "pending", b.Metric("ebb_delivery_pending_records"), 0)
		b.Stop()
	})
}

// busyQueue is a producer and two groups that outlast brokers.
type busyQueue struct {
	t *testing.T

	rounds       atomic.Int64
	acknowledged []string // the producer's until it has stopped

	mu      sync.Mutex
	brokers []*harness.Broker
	read    map[string]map[queuePosition]string // by group
}

type queuePosition struct {
	partition int32
	offset    int64
}

func (q *busyQueue) background(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(q.t.Context())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	q.t.Cleanup(stop)
	return stop
}

func (q *busyQueue) awaitTraffic() {
	enough := q.rounds.Load() + 10
	testenv.Eventually(q.t, "the producer to go on", func() bool { return q.rounds.Load() >= enough })
}

// queueSeed stands for any live broker, as a DNS record would.
const queueSeed = "seed.invalid:9092"

// dial refuses the port of a dead broker, which another test may have by now.
func (q *busyQueue) dial(ctx context.Context, network, address string) (net.Conn, error) {
	q.mu.Lock()
	brokers := q.brokers
	q.mu.Unlock()
	for _, b := range brokers {
		if b.Running() && (address == b.Kafka || address == queueSeed) {
			return new(net.Dialer).DialContext(ctx, network, b.Kafka)
		}
	}
	return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
}

func (q *busyQueue) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(queueSeed), kgo.Dialer(q.dial), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.MetadataMinAge(50*time.Millisecond), kgo.MetadataMaxAge(100*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }))...)
	if err != nil {
		panic(err) // the options are constants
	}
	return client
}

// produce gives each partition an ordinary record and two delayed ones at a time.
func (q *busyQueue) produce(ctx context.Context) {
	client := q.client(kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	for round := int64(0); ctx.Err() == nil; round = q.rounds.Add(1) {
		var records []*kgo.Record
		for partition := range int32(queuePartitions) {
			for kind, headers := range [][]string{nil, {"x-delay", "100"}, {"x-delay", fmt.Sprint(round % 7 * 100)}} {
				record := harness.RecordWithHeaders(fmt.Sprintf("%d/%d/%d", round, partition, kind), headers...)
				record.Partition, records = partition, append(records, record)
			}
		}
		// A round that has begun is seen through, so that no record's fate is unknown.
		if err := client.ProduceSync(harness.Context(q.t), records...).FirstErr(); err != nil {
			q.t.Errorf("produce: %v", err)
			return
		}
		q.acknowledged = append(q.acknowledged, strings.Fields(asLines(records))...)
	}
}

// readAsMember commits what it has read. After a commit that fails it goes on, and a
// later one makes up for it.
func (q *busyQueue) readAsMember(ctx context.Context) {
	client := q.client(kgo.ConsumerGroup("members"), kgo.ConsumeTopics("orders"), kgo.AutoCommitInterval(100*time.Millisecond),
		kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(200*time.Millisecond))
	defer client.Close()
	for ctx.Err() == nil {
		poll, cancel := context.WithTimeout(ctx, 100*time.Millisecond) // only the next poll lets the last be committed
		q.note("members", client.PollFetches(poll))
		cancel()
	}
}

// reread is a group that keeps nothing in memory. It starts from its committed offsets
// again and again and commits half of what it finds, so it reads most records twice.
func (q *busyQueue) reread(ctx context.Context) {
	admin := kadm.NewClient(q.client())
	defer admin.Close()
	for ctx.Err() == nil {
		committed, err := admin.FetchOffsets(ctx, "rereader")
		if err != nil && !errors.Is(err, kerr.GroupIDNotFound) || committed.Error() != nil {
			continue
		}
		from := map[int32]kgo.Offset{}
		for partition := range int32(queuePartitions) {
			offset, _ := committed.Lookup("orders", partition)
			from[partition] = kgo.NewOffset().At(max(offset.At, 0))
		}
		client := q.client(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"orders": from}), kgo.ConsumeResetOffset(kgo.NoResetOffset()))
		poll, cancel := context.WithTimeout(ctx, time.Second)
		fetches := client.PollFetches(poll)
		cancel()
		client.Close()
		q.note("rereader", fetches)
		q.checkStarts(ctx, admin)

		var halves kadm.Offsets
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			if len(p.Records) > 0 {
				halves.AddOffset("orders", p.Partition, p.Records[len(p.Records)/2].Offset+1, -1)
			}
		})
		_, _ = admin.CommitOffsets(ctx, "rereader", halves) // the next pass sees whether it took
	}
}

// checkStarts sees a trim that went too far even if the group had the record in hand by
// then. Offsets only rise here, and are read after the starts. It passes over an outage.
func (q *busyQueue) checkStarts(ctx context.Context, admin *kadm.Client) {
	starts, err := admin.ListStartOffsets(ctx, "orders")
	if err != nil || starts.Error() != nil {
		return
	}
	for _, group := range []string{"rereader", "members"} {
		committed, err := admin.FetchOffsets(ctx, group)
		if err != nil || committed.Error() != nil {
			return
		}
		starts.Each(func(start kadm.ListedOffset) {
			if offset, _ := committed.Lookup("orders", start.Partition); start.Offset > max(offset.At, 0) {
				q.t.Errorf("partition %d starts at %d, and %s is at %d", start.Partition, start.Offset, group, offset.At)
			}
		})
	}
}

func (q *busyQueue) note(group string, fetches kgo.Fetches) {
	fetches.EachError(func(_ string, partition int32, err error) {
		if errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(err, kerr.CorruptMessage) {
			q.t.Errorf("%s, partition %d: %v", group, partition, err)
		}
	})
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, record := range fetches.Records() {
		place := queuePosition{record.Partition, record.Offset}
		if before, seen := q.read[group][place]; seen && before != string(record.Value) {
			q.t.Errorf("%s read %s at %v, and then %s", group, before, place, record.Value)
		}
		q.read[group][place] = string(record.Value)
	}
}

// wantEachOnce checks that the group read each acknowledged record, at one offset only.
func (q *busyQueue) wantEachOnce(group string) {
	places := map[string]int{}
	for _, value := range q.read[group] {
		places[value]++
	}
	for _, value := range q.acknowledged {
		if places[value] != 1 {
			q.t.Fatalf("%s read record %s at %d offsets", group, value, places[value])
		}
	}
	harness.WantEqual(q.t, "records read by "+group, len(q.read[group]), len(q.acknowledged))
}
