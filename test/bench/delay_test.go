package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// Each iteration takes many seconds: run these with -benchtime=1x.

const delayBenchPartitions = 16

// onEachDurableStack runs bench against a broker with its default settings, and a
// topic "orders" that honours delays.
func onEachDurableStack(b *testing.B, bench func(*testing.B, *delayBench)) {
	run := func(b *testing.B, s *harness.Stack, flushInterval string) {
		broker := s.Start("--flush-interval="+flushInterval, "--retention-interval=30s", "--cleaner-grace=1m")
		broker.CreateTopicWith("orders", delayBenchPartitions, "delay.enable=true")
		bench(b, &delayBench{
			Broker: broker,
			producer: broker.Client(kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.ManualPartitioner()),
				kgo.MaxBufferedRecords(50_000)),
			consumer: broker.Client(kgo.ConsumeTopics("orders")),
		})
		b.ReportMetric(0, "ns/op") // most of that is waiting
		broker.Stop()
	}
	b.Run("embedded", func(b *testing.B) { run(b, harness.EmbeddedStack(b), "5ms") })
	b.Run("postgres+s3", func(b *testing.B) { run(b, durableStack(b), "250ms") })
}

type delayBench struct {
	*harness.Broker
	producer, consumer *kgo.Client
}

// schedule writes n records of 100 bytes, each of which holds its due time.
func (d *delayBench) schedule(n int, due func(i int) time.Time) {
	var first kgo.FirstErrPromise
	for i := range n {
		at := due(i)
		record := harness.RecordWithHeaders(fmt.Sprintf("%0100d", at.UnixMilli()), "x-deliver-at", harness.UnixMilliText(at))
		record.Key, record.Partition = strconv.AppendInt(nil, int64(i), 10), int32(i%delayBenchPartitions)
		d.producer.Produce(d.T.Context(), record, first.Promise())
	}
	harness.Must(d.T, first.Err())
}

// lateness schedules n records from an instant on, with a step between them, and tells
// how long after its time the consumer had each, sorted.
func (d *delayBench) lateness(n int, step time.Duration) []time.Duration {
	begin := time.Now().Add(3*time.Second + time.Duration(n)*100*time.Microsecond)
	d.schedule(n, func(i int) time.Time { return begin.Add(time.Duration(i) * step) })
	if over := time.Since(begin); over > 0 {
		d.T.Fatalf("the first record fell due %v before the last was written: the machine is too busy", over)
	}
	late := make([]time.Duration, 0, n)
	for ctx := harness.Context(d.T); len(late) < n; {
		fetches := d.consumer.PollFetches(ctx)
		arrived := time.Now()
		harness.Must(d.T, fetches.Err())
		for _, record := range fetches.Records() {
			due, err := strconv.ParseInt(string(record.Value), 10, 64)
			harness.Must(d.T, err)
			late = append(late, arrived.Sub(time.UnixMilli(due)))
		}
	}
	if slices.Sort(late); late[0] < 0 || len(late) > n {
		d.T.Fatalf("%d of %d records came, the first %v after its time", len(late), n, late[0])
	}
	return late
}

// idleCycle is the mean time of a cycle of delivery that finds nothing due.
func (d *delayBench) idleCycle() time.Duration {
	const sum, cycles = `ebb_job_cycle_duration_seconds_sum{name="delivery"}`, `ebb_job_cycle_duration_seconds_count{name="delivery"}`
	seconds, n := d.Metric(sum), d.Metric(cycles)
	d.AwaitMetric(cycles, n+12)
	return time.Duration((d.Metric(sum) - seconds) / (d.Metric(cycles) - n) * float64(time.Second))
}

func reportInMs(b *testing.B, name string, d time.Duration) {
	b.ReportMetric(d.Seconds()*1000, name+"-ms")
}

// BenchmarkDeliveryLateness has 1,000 records fall due in each of ten seconds, while
// others wait for the next day.
func BenchmarkDeliveryLateness(b *testing.B) {
	for _, pending := range []int{10_000, 1_000_000} {
		b.Run(fmt.Sprint("pending=", pending), func(b *testing.B) {
			onEachDurableStack(b, func(b *testing.B, d *delayBench) {
				tomorrow := time.Now().Add(24 * time.Hour)
				d.schedule(pending, func(i int) time.Time { return tomorrow.Add(time.Duration(i) * time.Millisecond) })
				idle := d.idleCycle()
				var late []time.Duration
				for b.Loop() {
					late = append(late, d.lateness(10_000, time.Millisecond)...)
				}
				slices.Sort(late)
				reportInMs(b, "p50", late[len(late)/2])
				reportInMs(b, "p99", late[len(late)*99/100])
				reportInMs(b, "max", late[len(late)-1])
				reportInMs(b, "idle-cycle", idle)
			})
		})
	}
}

// BenchmarkDeliveryBurst measures from the instant at which 100,000 records fall due
// until a consumer has the last.
func BenchmarkDeliveryBurst(b *testing.B) {
	onEachDurableStack(b, func(b *testing.B, d *delayBench) {
		var total time.Duration
		for b.Loop() {
			total += slices.Max(d.lateness(100_000, 0))
		}
		reportInMs(b, "burst", total/time.Duration(b.N))
	})
}

// BenchmarkDelayedCommands times each command on a million records due at one instant.
func BenchmarkDelayedCommands(b *testing.B) {
	const records = 1_000_000
	onEachDurableStack(b, func(b *testing.B, d *delayBench) {
		took := map[string]time.Duration{}
		run := func(want string, args ...string) {
			began := time.Now()
			p := d.DelayedCommand(args...).Start(b)
			<-p.Exited // each of its requests has a timeout
			took[args[0]] += time.Since(began)
			p.WantExit(0)
			if output := p.Stdout.String(); !strings.Contains(output, want) {
				b.Fatalf("%q printed %.200q, without %q", args, output, want)
			}
		}
		for b.Loop() {
			tomorrow := time.Now().Add(24 * time.Hour)
			d.schedule(records, func(int) time.Time { return tomorrow })
			run(fmt.Sprintf(" %d\n", records-1), "list", "orders", "--limit=0")
			run(fmt.Sprint("Rescheduled ", records), "reschedule", "orders", "--all", "--to=2d")
			run(fmt.Sprint("Cancelled ", records), "cancel", "orders", "--all")
		}
		for command, total := range took {
			b.ReportMetric(total.Seconds()/float64(b.N), command+"-s")
		}
	})
}
