package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// The tests of groups have the group "readers" read the topic "orders".
const groupPartitions = 3

// writeRound writes a record to each partition, and returns their values in order.
func writeRound(b *harness.Broker, round string) []string {
	b.T.Helper()
	client := b.Client(kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	var records []*kgo.Record
	for partition, value := range roundValues(round) {
		records = append(records, &kgo.Record{Partition: int32(partition), Value: []byte(value)})
	}
	harness.Must(b.T, client.ProduceSync(harness.Context(b.T), records...).FirstErr())
	return roundValues(round)
}

func roundValues(round string) (values []string) {
	for partition := range groupPartitions {
		values = append(values, fmt.Sprint(round, partition))
	}
	return values
}

func sortedWords(words []string) string {
	return strings.Join(slices.Sorted(slices.Values(words)), " ")
}

// groupReader is a franz-go member that commits what it reads.
type groupReader struct {
	client *kgo.Client
	stop   func() // leaves the group, unless the member is static

	mu          sync.Mutex
	owned       map[int32]bool
	values      []string
	assignments int
	failures    []error
}

func joinReaders(b *harness.Broker, options ...kgo.Opt) *groupReader {
	r := &groupReader{owned: map[int32]bool{}}
	assigned := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		r.locked(func() {
			r.assignments++
			for _, p := range partitions["orders"] {
				r.owned[p] = true
			}
		})
	}
	revoked := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		r.locked(func() {
			for _, p := range partitions["orders"] {
				delete(r.owned, p)
			}
		})
	}
	r.client = b.Client(append([]kgo.Opt{
		kgo.ConsumerGroup("readers"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.HeartbeatInterval(100 * time.Millisecond), kgo.FetchMaxWait(100 * time.Millisecond), kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.OnPartitionsAssigned(assigned), kgo.OnPartitionsRevoked(revoked), kgo.OnPartitionsLost(revoked),
	}, options...)...)

	ctx, cancel := context.WithCancel(b.T.Context())
	var reading sync.WaitGroup
	reading.Go(func() { r.read(ctx) })
	r.stop = sync.OnceFunc(func() {
		cancel()
		reading.Wait()
		r.client.CloseAllowingRebalance()
		// Close ends with a poll of its own, for which the cleanup's second Close would wait.
		r.client.AllowRebalance()
	})
	b.T.Cleanup(r.stop)
	return r
}

func (r *groupReader) read(ctx context.Context) {
	for {
		fetches := r.client.PollFetches(ctx)
		if ctx.Err() != nil {
			return
		}
		err := fetches.Err()
		if err == nil {
			err = r.client.CommitRecords(ctx, fetches.Records()...)
		}
		r.locked(func() {
			r.values = append(r.values, strings.Fields(asLines(fetches.Records()))...)
			if err != nil {
				r.failures = append(r.failures, err)
			}
		})
		r.client.AllowRebalance()
	}
}

func (r *groupReader) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *groupReader) timesAssigned() (n int) {
	r.locked(func() { n = r.assignments })
	return n
}

// awaitRead expects the readers to have read and committed each value once between them.
func awaitRead(b *harness.Broker, want []string, readers ...*groupReader) {
	b.T.Helper()
	var got []string
	var failures []error
	testenv.Eventually(b.T, "the group to read", func() bool {
		got, failures = nil, nil
		for _, r := range readers {
			r.locked(func() { got, failures = append(got, r.values...), append(failures, r.failures...) })
		}
		return len(got) >= len(want)
	})
	harness.WantEqual(b.T, "read by the group", sortedWords(got), sortedWords(want))
	harness.WantEqual(b.T, "errors", fmt.Sprint(failures), "[]")
}

// awaitOwners waits until the group is stable with so many members, and each
// partition is owned by one of the readers, in their own view.
func awaitOwners(b *harness.Broker, readers ...*groupReader) {
	b.T.Helper()
	admin := b.Admin()
	testenv.Eventually(b.T, "each partition to have one owner", func() bool {
		var owned []int32
		idle := 0
		for _, r := range readers {
			r.locked(func() {
				if owned = slices.AppendSeq(owned, maps.Keys(r.owned)); len(r.owned) == 0 {
					idle++
				}
			})
		}
		slices.Sort(owned)
		group := describeReaders(b, admin)
		return group.State == "Stable" && len(group.Members) == len(readers) &&
			slices.Equal(owned, []int32{0, 1, 2}) && idle == max(len(readers)-groupPartitions, 0)
	})
}

func describeReaders(b *harness.Broker, admin *kadm.Client) kadm.DescribedGroup {
	b.T.Helper()
	groups, err := admin.DescribeGroups(harness.Context(b.T), "readers")
	harness.Must(b.T, err)
	return groups["readers"]
}
