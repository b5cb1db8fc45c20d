package compat

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const mirroredPartitions = 3

// mirrorSource is the Kafka that is moved from.
type mirrorSource struct {
	t        *testing.T
	addr     string
	producer *kgo.Client // transactional
	admin    *kadm.Client
	// orders has the records that a consumer should read in each partition of that topic.
	orders [mirroredPartitions][]*kgo.Record
}

func startMirrorSource(t *testing.T) *mirrorSource {
	addr := testenv.Kafka(t, installedAt(t, "EBB_COMPAT_JARS"), "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1",
		"log.retention.ms=7200000") // which is not copied
	client := harness.NewClient(t, kgo.SeedBrokers(addr), kgo.TransactionalID("shop"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	return &mirrorSource{t: t, addr: addr, producer: client, admin: kadm.NewClient(client)}
}

func (s *mirrorSource) write(end kgo.TransactionEndTry, records ...*kgo.Record) {
	ctx := harness.Context(s.t)
	harness.Must(s.t, s.producer.BeginTransaction())
	harness.Must(s.t, s.producer.ProduceSync(ctx, records...).FirstErr())
	harness.Must(s.t, s.producer.EndTransaction(ctx, end))
}

// writeOrders writes 20 records to each partition, in one transaction.
func (s *mirrorSource) writeOrders(label string, end kgo.TransactionEndTry) {
	var records []*kgo.Record
	for i := range int32(20 * mirroredPartitions) {
		r := harness.RecordWithHeaders(fmt.Sprint(label, "-", i), "round", label)
		r.Topic, r.Partition, r.Key = "orders", i%mirroredPartitions, fmt.Append(nil, i)
		r.Timestamp = time.Now().Add(-time.Duration(i) * time.Minute)
		if records = append(records, r); end == kgo.TryCommit {
			s.orders[r.Partition] = append(s.orders[r.Partition], r)
		}
	}
	s.write(end, records...)
}

// commit notes that a group has read the first n orders of each partition.
func (s *mirrorSource) commit(group string, n int) {
	var offsets kadm.Offsets
	for partition, records := range s.orders {
		offsets.AddOffset("orders", int32(partition), records[n-1].Offset+1, records[n-1].LeaderEpoch)
	}
	harness.Must(s.t, s.admin.CommitAllOffsets(harness.Context(s.t), group, offsets))
}

// describeRecords gives all that is copied of each record.
func describeRecords(records []*kgo.Record) string {
	var text strings.Builder
	for _, r := range records {
		fmt.Fprintf(&text, "%d %d %q %q %t %q\n", r.Partition, r.Timestamp.UnixMilli(), r.Key, r.Value, r.Value == nil, r.Headers)
	}
	return text.String()
}

// describeTopic gives a topic's partition count and its own settings.
func describeTopic(t testing.TB, admin *kadm.Client, topic string) string {
	topics, err := admin.ListTopics(harness.Context(t))
	harness.Must(t, err)
	if !topics.Has(topic) {
		return "no topic"
	}
	described, err := admin.DescribeTopicConfigs(harness.Context(t), topic)
	harness.Must(t, err)
	harness.Must(t, described[0].Err)
	var settings []string
	for _, c := range described[0].Configs {
		if c.Source == kmsg.ConfigSourceDynamicTopicConfig {
			settings = append(settings, c.Key+"="+c.MaybeValue())
		}
	}
	slices.Sort(settings)
	return fmt.Sprint(len(topics[topic].Partitions), settings)
}

// mirror is MirrorMaker 2 with the manual's properties, and the Ebb that it copies to.
type mirror struct {
	*harness.Process
	ebb   *harness.Broker
	admin *kadm.Client
}

func startMirror(t *testing.T, from *mirrorSource, to *harness.Broker) mirror {
	java := javaMain(t, filepath.Join(installedAt(t, "EBB_COMPAT_MIRRORMAKER"), "*"), "org.apache.kafka.connect.mirror.MirrorMaker")
	java.Args = append(java.Args, propertiesFile(t, "MirrorMaker 2",
		"kafka.bootstrap.servers="+from.addr, "ebb.bootstrap.servers="+to.Kafka,
		"ebb.plugin.discovery=service_load", // a quick start
	))
	return mirror{java.Start(t), to, to.Admin()}
}

func (m mirror) awaitTopic(topic, want string, records ...*kgo.Record) {
	m.T.Helper()
	awaitWhileRunning(m.Process, "the settings of "+topic, func() string { return describeTopic(m.T, m.admin, topic) }, want)
	awaitWhileRunning(m.Process, "the records of "+topic, func() string { return describeRecords(readToEnd(m.ebb, topic)) }, describeRecords(records))
}

// awaitOffsets waits until a group has an offset within the bounds on each partition of "orders".
func (m mirror) awaitOffsets(group string, least, most int64) {
	m.T.Helper()
	awaitWhileRunning(m.Process, fmt.Sprint("offsets of ", group, " from ", least, " to ", most), func() string {
		offsets := m.offsets(group)
		if slices.Min(offsets) < least || slices.Max(offsets) > most {
			return fmt.Sprint(offsets)
		}
		return ""
	}, "")
}

func (m mirror) offsets(group string) (offsets []int64) {
	committed, err := m.admin.FetchOffsets(harness.Context(m.T), group)
	harness.Must(m.T, err)
	for partition := range int32(mirroredPartitions) {
		offsets = append(offsets, committed["orders"][partition].At)
	}
	return offsets
}

func TestCompatMirrorMakerMovesTopicsAndGroupsFromKafka(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	kafka, b := startMirrorSource(t), harness.SharedStack(t).Start()
	createWithSettings(t, kafka.admin, "orders", mirroredPartitions, "retention.ms=86400000", "segment.bytes=10485760", "message.timestamp.type=CreateTime")
	createWithSettings(t, kafka.admin, "users", 1, "cleanup.policy=compact", "delete.retention.ms=3600000")
	users := []*kgo.Record{{Topic: "users", Key: []byte("ann"), Value: []byte("Oslo")}, {Topic: "users", Key: []byte("bob")}}
	kafka.write(kgo.TryCommit, users...)
	kafka.writeOrders("aborted", kgo.TryAbort) // so that the offsets differ
	kafka.writeOrders("old", kgo.TryCommit)
	kafka.commit("orders", 20)

	m := startMirror(t, kafka, b)
	m.awaitTopic("users", "1 [cleanup.policy=compact delete.retention.ms=3600000]", users...)
	m.awaitOffsets("orders", 20, 20)

	// While it runs: more records, a new setting, and a new group that stays behind.
	kafka.writeOrders("new", kgo.TryCommit)
	altered, err := kafka.admin.AlterTopicConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "retention.ms", Value: new("172800000")}}, "orders")
	harness.Must(t, err)
	harness.Must(t, altered[0].Err)
	kafka.commit("orders", 40)
	kafka.commit("behind", 30)
	m.awaitTopic("orders", "3 [retention.ms=172800000 segment.bytes=10485760]", slices.Concat(kafka.orders[:]...)...)
	m.awaitOffsets("orders", 40, 40)
	m.awaitOffsets("behind", 1, 30) // MirrorMaker remembers few older offsets, and rounds down to one of them
	stopJava(m.Process)
	t.Log("a group that had read 30 records of each partition resumes at", m.offsets("behind"))
	topics, err := kafka.admin.ListTopics(harness.Context(t))
	harness.Must(t, err)
	harness.WantEqual(t, "Kafka's topics", fmt.Sprint(topics.Names()), "[orders users]")

	app := javaClient.forTopic(t, b, "orders", m.admin)
	producer, records := app.producer("none"), spreadRecords("moved", mirroredPartitions)
	producer.send(records...)
	producer.finish()
	app.wantToRead(expectedLog{"0": 40, "1": 40, "2": 40}.add(records...))
	b.Stop()
}
