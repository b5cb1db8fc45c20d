//go:build linux

package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/test/harness"
)

// onNewStacks has measure add to the results on a new stack in each iteration.
func onNewStacks(b *testing.B, measure func(*testing.B, *harness.Stack, samples)) {
	run := func(name string, create func(*testing.B) *harness.Stack) {
		b.Run(name, func(b *testing.B) {
			harness.Binary(b)
			results := samples{}
			for b.Loop() {
				measure(b, create(b), results)
			}
			results.report(b)
		})
	}
	run("embedded", func(b *testing.B) *harness.Stack { return harness.EmbeddedStack(b) })
	run("postgres+s3", durableStack)
}

// memoryMB reads a field of the process's status: VmRSS for now, VmHWM for its peak.
func memoryMB(p *harness.Process, field string) float64 {
	return memoryMBOf(p.T, p.Cmd.Process.Pid, field)
}

func memoryMBOf(t testing.TB, pid int, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	harness.Must(t, err)
	_, line, _ := strings.Cut(string(status), field+":")
	var kib float64
	_, err = fmt.Sscan(line, &kib)
	harness.Must(t, err)
	return kib * 1024 / 1e6
}

// BenchmarkAimStartAndIdle times a cluster's first start, which makes the schema, and a
// restart. It takes the resident memory once jobs and probes have had their turns.
func BenchmarkAimStartAndIdle(b *testing.B) {
	onNewStacks(b, func(_ *testing.B, s *harness.Stack, results samples) {
		start := func(unit string) *harness.Broker {
			began := time.Now()
			broker := startWithDefaults(s)
			lines := broker.Log()
			ready := lines[slices.IndexFunc(lines, func(line harness.LogLine) bool { return line.Message == "broker ready" })]
			results.add(unit, ready.Time.Sub(began).Seconds()*1000)
			return broker
		}
		start("first-start-ms").Stop()
		broker := start("restart-ms")
		time.Sleep(6 * time.Second)
		results.add("idle-MB", memoryMB(broker.Process, "VmRSS"))
		broker.Stop()
	})
}

// BenchmarkAimPeakMemory has four producers write as fast as they can while two
// consumers follow, and then two more read it all from the start.
func BenchmarkAimPeakMemory(b *testing.B) {
	const producers, consumers = 4, 2
	const configuredMB = (64 + 256) << 20 / 1e6 // the defaults of --buffer-size and --cache-size
	mib := 512 * *benchScale
	onNewStacks(b, func(b *testing.B, s *harness.Stack, results samples) {
		broker := startWithDefaults(s)
		broker.CreateTopic(streamTopic, streamPartitions)
		var clients errgroup.Group
		begin := func(n int, move func(stream) error, options ...kgo.Opt) {
			for range n {
				client := newStream(b, broker.Kafka, options...)
				clients.Go(func() error {
					defer client.close()
					return move(client)
				})
			}
		}
		begin(producers, func(c stream) error { return c.produce(mib / producers) })
		for range 2 {
			begin(consumers, func(c stream) error { return c.consume(mib) }, kgo.ConsumeTopics(streamTopic))
			harness.Must(b, clients.Wait())
		}
		peak := memoryMB(broker.Process, "VmHWM")
		results.add("peak-MB", peak)
		results.add("peak/configured", peak/configuredMB)
		broker.Stop()
	})
}
