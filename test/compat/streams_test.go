package compat

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// The names that Streams derives from the manual's application.id.
const (
	streamsGroup     = "click-counts"
	citiesChangelog  = streamsGroup + "-cities-changelog"
	windowsChangelog = streamsGroup + "-windows-changelog"
	cityRepartition  = streamsGroup + "-by-city-repartition"
)

const exactlyOnce = "processing.guarantee=exactly_once_v2"

// clickModel makes the input of ClickCounts.java, and knows its result.
type clickModel struct {
	random *rand.Rand
	start  time.Time         // of the first window
	cities map[string]string // by user
	counts map[string]int    // by key of the output
}

func newClickModel() *clickModel {
	return &clickModel{rand.New(rand.NewPCG(1, 2)), time.Now().Add(-time.Hour).Truncate(time.Minute), map[string]string{}, map[string]int{}}
}

func (m *clickModel) anyUser() string { return fmt.Sprint("user-", m.random.IntN(40)) }

// moves returns changes of the table, of which a fifth are deletions. All are older than any click.
func (m *clickModel) moves(n int) (records []*kgo.Record) {
	for range n {
		user := m.anyUser()
		r := &kgo.Record{Topic: "users", Key: []byte(user), Timestamp: m.start.Add(-time.Second)}
		delete(m.cities, user)
		if m.random.IntN(5) > 0 {
			m.cities[user] = fmt.Sprint("city-", m.random.IntN(6))
			r.Value = []byte(m.cities[user])
		}
		records = append(records, r)
	}
	return records
}

// clicks returns clicks in the first few minutes, in no order.
func (m *clickModel) clicks(n, minutes int) (records []*kgo.Record) {
	for range n {
		user, at := m.anyUser(), m.start.Add(time.Duration(m.random.IntN(60*minutes))*time.Second)
		if city, known := m.cities[user]; known {
			m.counts[fmt.Sprint(city, "@", at.Truncate(time.Minute).UnixMilli())]++
		}
		records = append(records, &kgo.Record{Topic: "clicks", Key: []byte(user), Value: []byte("/home"), Timestamp: at})
	}
	return records
}

// countsIn returns the last count of each key in the program's output.
func countsIn(b *harness.Broker) string {
	counts := map[string]string{}
	for _, r := range readToEnd(b, "counts") {
		counts[string(r.Key)] = string(r.Value)
	}
	return fmt.Sprint(counts)
}

// streamsLag counts the records of the program's input that it has not committed.
func streamsLag(b *harness.Broker) func() string {
	admin := b.Admin()
	return func() string {
		ctx := harness.Context(b.T)
		committed, err := admin.FetchOffsets(ctx, streamsGroup)
		harness.Must(b.T, err)
		ends, err := admin.ListEndOffsets(ctx, "users", "clicks")
		harness.Must(b.T, errors.Join(err, ends.Error()))
		var lag int64
		for topic, partitions := range ends {
			for partition, end := range partitions {
				lag += end.Offset - committed[topic][partition].At
			}
		}
		return fmt.Sprint(lag)
	}
}

// startClickCounts starts the program with no local state.
func startClickCounts(t *testing.T, b *harness.Broker, properties []string) *foreignRun {
	file := propertiesFile(t, "Kafka Streams", slices.Concat([]string{
		"bootstrap.servers=" + b.Kafka, "state.dir=" + t.TempDir(),
		"commit.interval.ms=100", "repartition.purge.interval.ms=100", // or the test would wait 30 s for each
	}, properties)...)
	return foreignApp{t: t, command: kafkaJava.main(t, "ClickCounts")}.start(file)
}

// finishClickCounts lets the program work off its input, and returns how many records it restored from each changelog.
func finishClickCounts(run *foreignRun, b *harness.Broker, model *clickModel) (restored map[string]int) {
	t, want, admin := run.T, fmt.Sprint(model.counts), b.Admin()
	awaitWhileRunning(run.Process, "the lag", streamsLag(b), "0")
	awaitWhileRunning(run.Process, "the counts", func() string { return countsIn(b) }, want)
	testenv.Eventually(t, "Streams to trim its repartition topic", func() bool {
		starts, err := admin.ListStartOffsets(harness.Context(t), cityRepartition)
		harness.Must(t, errors.Join(err, starts.Error()))
		var trimmed int64
		starts.Each(func(start kadm.ListedOffset) { trimmed += start.Offset })
		return trimmed > 0
	})
	restored = map[string]int{}
	for _, line := range run.finish() {
		changelog, count, _ := strings.Cut(line, " ")
		n, err := strconv.Atoi(count)
		harness.Must(t, err)
		restored[changelog] += n
	}
	harness.WantEqual(t, "the counts after the stop", countsIn(b), want)
	return restored
}

// checkStreamsRestore runs the program twice, with more properties if given. The second run joins with
// users and adds to counts that it can only have from the changelogs.
func checkStreamsRestore(t *testing.T, properties ...string) {
	b, model := startCompacting(harness.SharedStack(t)), newClickModel()
	for _, topic := range []string{"users", "clicks", "counts"} {
		b.CreateTopic(topic, 3)
	}
	write := func(records []*kgo.Record) {
		harness.Must(t, b.Client().ProduceSync(harness.Context(t), records...).FirstErr())
	}
	write(model.moves(1000))
	write(model.clicks(3000, 4))
	finishClickCounts(startClickCounts(t, b, properties), b, model)

	left := map[string]int{}
	for _, changelog := range []string{citiesChangelog, windowsChangelog} {
		left[changelog] = len(awaitCompacted(b, changelog))
	}
	b = restartCompacting(b)
	write(model.clicks(3000, 6))
	if restored := finishClickCounts(startClickCounts(t, b, properties), b, model); !maps.Equal(restored, left) {
		t.Errorf("Streams restored %v, and compaction had left %v", restored, left)
	}
	b.Stop()
}

func TestCompatStreamsRestoresAJoinAndAWindowedCountFromCompactedChangelogs(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	checkStreamsRestore(t)
}

func TestCompatStreamsRestoresFromChangelogsThatTransactionsWrote(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	checkStreamsRestore(t, exactlyOnce)
}

// The program writes each count of a key, so one that is repeated or left out shows too.
func TestCompatStreamsCountsExactlyUnderKills(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	brokers, model := startCrashingPair(t), newClickModel()
	for _, topic := range []string{"users", "clicks", "counts"} {
		brokers[0].CreateTopic(topic, 3)
	}
	write := writeThrough(brokers)
	write(model.moves(200)...)
	job := &transactionalJob{brokers: brokers, output: "counts", feed: func() { write(model.clicks(5, 4)...) }}
	job.start = func() *harness.Process {
		return startClickCounts(t, brokers[0], []string{
			exactlyOnce, "bootstrap.servers=" + brokers.addresses(), "commit.interval.ms=500", "group.instance.id=only", "producer.linger.ms=0",
		}).Process
	}
	job.runUnderKills(2, func() string {
		counts := map[string]int{}
		for _, r := range readToEnd(brokers[0], job.output) {
			counts[string(r.Key)]++
			if want := strconv.Itoa(counts[string(r.Key)]); string(r.Value) != want {
				t.Fatalf("%s has the count %s at offset %d, want %s", r.Key, r.Value, r.Offset, want)
			}
		}
		return fmt.Sprint(counts)
	}, func() string { return fmt.Sprint(model.counts) })
}
