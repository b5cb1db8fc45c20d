//go:build linux

package bench

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// kafkaJars is where `make compat` installs Kafka.
func kafkaJars() (path string, installed bool) {
	path, err := filepath.Abs("../../.tools/compat/jars")
	if err == nil {
		_, err = os.Stat(path)
	}
	return path, err == nil
}

// startKafka gives its JVM the options of Kafka's own start script.
func startKafka(b *testing.B, jars string, settings ...string) testenv.KafkaServer {
	b.Setenv("KAFKA_JVM_PERFORMANCE_OPTS", "-server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 -XX:MaxInlineLevel=15")
	return testenv.StartKafka(b, jars, settings...)
}

// A contender is a broker with its default settings, which Kafka's tools measure.
type contender struct {
	b          *testing.B
	name, jars string
	address    string
	pid        int
	startTime  time.Duration
	stored     func() (bytes float64)
}

// startContenders starts one after the other, so that each has both cores for that.
func startContenders(b *testing.B) []contender {
	jars, installed := kafkaJars()
	if !installed {
		b.Skip("make compat installs Kafka")
	}
	harness.Binary(b)
	ebb := func(name string, s *harness.Stack) contender {
		began := time.Now()
		broker := startWithDefaults(s)
		return contender{b, name, jars, broker.Kafka, broker.Cmd.Process.Pid, time.Since(began), func() float64 { return bucketBytes(s) }}
	}
	kafka := startKafka(b, jars)
	return []contender{
		{b, "kafka", jars, kafka.Addr, kafka.PID, kafka.StartTime, func() float64 { return topicBytes(kafka.DataDir) }},
		ebb("embedded", harness.EmbeddedStack(b)),
		ebb("s3", durableStack(b)),
	}
}

// topicBytes sums up Kafka's segments of the topic, with those that wait to be deleted.
func topicBytes(dir string) (bytes float64) {
	paths, _ := fs.Glob(os.DirFS(dir), streamTopic+"-*/*.log*") // the pattern is valid
	for _, path := range paths {
		if info, err := os.Stat(filepath.Join(dir, path)); err == nil { // it may be gone by now
			bytes += float64(info.Size())
		}
	}
	return bytes
}

// tool runs one of Kafka's, and returns the numbers that a pattern finds in its last line.
func (c contender) tool(class, arguments, pattern string) (figures []float64) {
	java := harness.Command{Program: testenv.Program(c.b, "java"), Args: append(
		[]string{"-Xmx1g", "-cp", filepath.Join(c.jars, "*"), "org.apache.kafka.tools." + class, "--bootstrap-server", c.address, "--topic", streamTopic},
		strings.Fields(arguments)...)}
	output := strings.TrimSpace(java.Succeeds(c.b))
	found := regexp.MustCompile(pattern).FindStringSubmatch(output[strings.LastIndex(output, "\n")+1:])
	if found == nil {
		c.b.Fatalf("%s printed:\n%s", class, output)
	}
	for _, text := range found[1:] {
		figure, err := strconv.ParseFloat(text, 64)
		harness.Must(c.b, err)
		figures = append(figures, figure)
	}
	return figures
}

// produce takes a rate of records a second, or -1 for no limit.
func (c contender) produce(records, rate int, settings string) (mibPerSecond, medianMs, p99Ms float64) {
	f := c.tool("ProducerPerformance",
		fmt.Sprintf("--num-records %d --record-size %d --throughput %d --command-property acks=all %s", records, streamRecordSize, rate, settings),
		`\(([\d.]+) MB/sec\).* (\d+) ms 50th.* (\d+) ms 99th`)
	return f[0], f[1], f[2]
}

// consume leaves out the time in which the group forms.
func (c contender) consume(records int) (mibPerSecond float64) {
	return c.tool("ConsumerPerformance", fmt.Sprint("--timeout 60000 --num-records ", records), `([\d.]+), [\d.]+$`)[0]
}

func (c contender) cpuSeconds() float64 {
	const ticksPerSecond, utime, stime = 100, 11, 12 // the fields are counted from the one after the name
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", c.pid))
	harness.Must(c.b, err)
	_, rest, _ := strings.Cut(string(stat), ") ")
	var user, system float64
	fields := strings.Fields(rest)
	_, err = fmt.Sscan(fields[utime]+" "+fields[stime], &user, &system)
	harness.Must(c.b, err)
	return (user + system) / ticksPerSecond
}

// largeBatches are the settings that the manual gives a Java producer.
const largeBatches = "linger.ms=60 batch.size=1000000 max.request.size=8000000"

// BenchmarkAimBesideKafka runs Kafka's own performance tools against one node of Kafka and against Ebb on each stack.
func BenchmarkAimBesideKafka(b *testing.B) {
	mib, results := 1024**benchScale, samples{}
	for b.Loop() {
		for _, c := range startContenders(b) {
			add := func(unit string, value float64) { results.add(c.name+"-"+unit, value) }
			add("start-ms", millis(c.startTime))
			add("idle-MB", memoryMBOf(b, c.pid, "VmRSS"))
			client := newTopicStream(b, c.address)

			c.produce(mib*recordsPerMiB/8, -1, largeBatches) // for Kafka's compiler
			before := c.cpuSeconds()
			speed, _, _ := c.produce(mib*recordsPerMiB, -1, largeBatches)
			add("produce-MiB/s", speed)
			produced := c.cpuSeconds()
			add("consume-MiB/s", c.consume(mib*recordsPerMiB))
			add("produce-CPU-s/GiB", perGiB(produced-before, mib))
			add("consume-CPU-s/GiB", perGiB(c.cpuSeconds()-produced, mib))
			add("peak-MB", memoryMBOf(b, c.pid, "VmHWM"))

			speed, _, _ = c.produce(16*recordsPerMiB, -1, "")
			add("default-produce-MiB/s", speed)
			_, median, p99 := c.produce(2500, 500, "")
			add("p50-ms", median)
			add("p99-ms", p99)

			_, err := kadm.NewClient(client.client).DeleteTopic(harness.Context(b), streamTopic)
			harness.Must(b, err)
			client.close()
		}
	}
	results.report(b)
}

// BenchmarkAimExpiryBesideKafka times how long expired records keep their space. Kafka first looks 30 s after its start and
// then every five minutes, so the records expire between the two.
func BenchmarkAimExpiryBesideKafka(b *testing.B) {
	const mib, retention = 16, 3 * time.Minute
	results := samples{}
	for b.Loop() {
		var (
			waits sync.WaitGroup
			mu    sync.Mutex
		)
		for _, c := range startContenders(b) {
			producer := newStream(b, c.address)
			_, err := kadm.NewClient(producer.client).CreateTopic(harness.Context(b), streamPartitions, -1,
				map[string]*string{"retention.ms": new(fmt.Sprint(retention.Milliseconds()))}, streamTopic)
			harness.Must(b, err)
			harness.Must(b, producer.produce(mib))
			producer.close()
			expiry := time.Now().Add(retention)
			waits.Go(func() {
				for c.stored() > 1<<10 && time.Since(expiry) < 10*time.Minute {
					time.Sleep(time.Second)
				}
				mu.Lock()
				defer mu.Unlock()
				results.add(c.name+"-freed-after-s", time.Since(expiry).Seconds())
			})
		}
		waits.Wait()
	}
	results.report(b)
}
