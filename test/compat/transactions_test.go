package compat

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// crashingPair is two brokers that keep their addresses when they are killed and started again.
type crashingPair [2]*harness.Broker

func startCrashingPair(t *testing.T) *crashingPair {
	s := harness.SharedStack(t)
	return &crashingPair{s.Start("--listen", harness.NonEphemeralAddress(t)), s.Start("--listen", harness.NonEphemeralAddress(t))}
}

func (p *crashingPair) addresses() string { return p[0].Kafka + "," + p[1].Kafka }

func (p *crashingPair) crash(i int) {
	p[i].Kill()
	p[i] = p[i].Stack.Start("--listen", p[i].Kafka)
}

// transactionalJob is a program that reads some topics and writes one in transactions.
type transactionalJob struct {
	brokers *crashingPair
	output  string
	start   func() *harness.Process
	feed    func() // writes more input

	process *harness.Process
	exits   int
}

// await is awaitResult with a call of feed at each poll. A program may exit at an error, and is started again.
func (j *transactionalJob) await(what string, feed func(), got func() string, want string) {
	const maxExits = 20
	t := j.brokers[0].T
	t.Helper()
	awaitResult(t, what, func() string {
		if !j.process.Running() {
			if j.exits++; j.exits > maxExits {
				t.Fatalf("the program has exited %d times", j.exits)
			}
			j.process = j.start()
		}
		feed()
		return got()
	}, want)
}

// awaitOpenTransaction returns when the job has committed more, and has further records in an open transaction.
func (j *transactionalJob) awaitOpenTransaction() {
	t, admin := j.brokers[0].T, j.brokers[0].Admin()
	defer admin.Close()
	before, committed := len(readToEnd(j.brokers[0], j.output)), false
	j.await("a commit and an open transaction", j.feed, func() string {
		committed = committed || len(readToEnd(j.brokers[0], j.output)) > before
		ends, endsErr := admin.ListEndOffsets(harness.Context(t), j.output)
		stable, err := admin.ListCommittedOffsets(harness.Context(t), j.output)
		harness.Must(t, errors.Join(endsErr, err))
		open := false
		for partition, end := range ends[j.output] {
			open = open || end.Err == nil && stable[j.output][partition].Err == nil && stable[j.output][partition].Offset < end.Offset
		}
		return fmt.Sprint(committed && open)
	}, "true")
}

// runUnderKills kills each broker and the program in turn, for some rounds: in a transaction, or at any
// time soon after one. It goes on until a transaction was aborted. Then it waits for the result.
func (j *transactionalJob) runUnderKills(rounds int, got, want func() string) {
	t, random := j.brokers[0].T, rand.New(rand.NewPCG(1, 2))
	j.process = j.start()
	kills := 0
	for round := 0; round < rounds || j.abortedRecords() == 0; round++ {
		for victim := range len(j.brokers) + 1 {
			j.awaitOpenTransaction()
			if round%2 == 1 {
				j.feed()
				time.Sleep(time.Duration(random.Int64N(int64(2 * transformTime))))
			}
			if kills++; victim < len(j.brokers) {
				j.brokers.crash(victim)
			} else {
				j.process.Kill()
				j.process = j.start()
			}
		}
		j.awaitOpenTransaction()
	}
	j.await("the result", func() {}, got, want())
	j.process.Kill()
	t.Logf("%d records were committed and %d aborted, under %d kills and %d exits", len(readToEnd(j.brokers[0], j.output)), j.abortedRecords(), kills, j.exits)
}

func (j *transactionalJob) abortedRecords() int {
	b := j.brokers[0]
	ends := stableEnds(b, j.output)
	return len(readUpTo(b, j.output, ends, kgo.ReadUncommitted())) - len(readUpTo(b, j.output, ends, kgo.ReadCommitted()))
}

// writeThrough returns a function that writes records, each once whatever broker is killed.
func writeThrough(p *crashingPair, options ...kgo.Opt) func(...*kgo.Record) {
	client := p[0].Client(append(options, kgo.MetadataMinAge(100*time.Millisecond))...)
	return func(records ...*kgo.Record) {
		harness.Must(p[0].T, client.ProduceSync(harness.Context(p[0].T), records...).FirstErr())
	}
}

func TestCompatConsumeTransformProduceGivesEachResultOnceUnderKills(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	for _, c := range slices.Concat(foreignClients, []foreignClient{goClient("franz-go"), goClient("sarama")}) {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			checkTransform(t, c)
		})
	}
}

func checkTransform(t *testing.T, c foreignClient) {
	const partitions = 6 // so that each broker leads some
	brokers := startCrashingPair(t)
	brokers[0].CreateTopic("orders", partitions)
	brokers[0].CreateTopic("orders-out", partitions)
	var (
		want    [partitions][]string
		write   = writeThrough(brokers, kgo.RecordPartitioner(kgo.ManualPartitioner()))
		command = withVerb(c.program(t), "transform").WithEnv("COMPAT_BROKER="+brokers.addresses(), "COMPAT_TOPIC=orders")
	)
	job := &transactionalJob{brokers: brokers, output: "orders-out", start: func() *harness.Process { return command.Start(t) }}
	job.feed = func() {
		var records []*kgo.Record
		for partition := range int32(partitions) {
			value := fmt.Sprint("v", len(want[partition]))
			want[partition] = append(want[partition], strings.ToUpper(value))
			records = append(records, &kgo.Record{Topic: "orders", Partition: partition, Value: []byte(value)})
		}
		write(records...)
	}
	job.runUnderKills(4, func() string {
		var got [partitions][]string
		for _, r := range readToEnd(brokers[0], job.output) {
			got[r.Partition] = append(got[r.Partition], string(r.Value))
		}
		return fmt.Sprint(got)
	}, func() string { return fmt.Sprint(want) })

	committed, err := brokers[0].Admin().FetchOffsets(harness.Context(t), "orders")
	harness.Must(t, err)
	for partition := range int32(partitions) {
		harness.WantEqual(t, "the group's offset", committed["orders"][partition].At, int64(len(want[partition])))
	}
}
