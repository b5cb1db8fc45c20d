package compat

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// The last version of Fetch that names topics by name, and the first that names them by id.
const fetchByName, fetchByID = 12, 13

// sessionRig sends fetches for one topic of three partitions, and keeps a session's id and epoch.
type sessionRig struct {
	t         *testing.T
	client    *kgo.Client
	brokers   map[int16]*kgo.Broker // by the version of Fetch
	topic     string
	topicID   kadm.TopicID
	version   int16
	id, epoch int32
}

func newSessionRig(t *testing.T, addr string, version int16) *sessionRig {
	r := &sessionRig{t: t, brokers: map[int16]*kgo.Broker{}, topic: strings.ReplaceAll(t.Name(), "/", "."), version: version}
	for _, v := range []int16{fetchByName, fetchByID} {
		versions := kversion.Stable()
		versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), v)
		client := harness.NewClient(t, kgo.SeedBrokers(addr), kgo.MaxVersions(versions), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		r.client, r.brokers[v] = client, client.SeedBrokers()[0]
	}
	r.topicID = r.createTopic()
	return r
}

func (r *sessionRig) createTopic() kadm.TopicID {
	created, err := kadm.NewClient(r.client).CreateTopic(harness.Context(r.t), 3, 1, nil, r.topic)
	harness.Must(r.t, err)
	r.await(created.ID, "0:0-0 1:0-0 2:0-0")
	return created.ID
}

func (r *sessionRig) deleteTopic() {
	_, err := kadm.NewClient(r.client).DeleteTopic(harness.Context(r.t), r.topic)
	harness.Must(r.t, err)
	r.await(r.topicID, "0:UNKNOWN_TOPIC_ID 1:UNKNOWN_TOPIC_ID 2:UNKNOWN_TOPIC_ID")
}

// await waits for a change to the topic, which Kafka's controller answers before its broker knows.
func (r *sessionRig) await(id kadm.TopicID, want string) {
	probe := *r
	probe.version, probe.topicID = fetchByID, id
	testenv.Eventually(r.t, want, func() bool {
		probe.id, probe.epoch = 0, -1
		return probe.fetch(at(0, 0), at(1, 0), at(2, 0)) == "no session "+want
	})
}

func (r *sessionRig) produce(partitions ...int32) {
	for _, partition := range partitions {
		harness.Must(r.t, r.client.ProduceSync(harness.Context(r.t), &kgo.Record{Topic: r.topic, Partition: partition}).FirstErr())
	}
}

// A fetchPart adds to a request that has one topic and one forgotten topic.
type fetchPart func(*kmsg.FetchRequest)

func at(partition int32, offset int64) fetchPart {
	return func(req *kmsg.FetchRequest) {
		in := kmsg.NewFetchRequestTopicPartition()
		in.Partition, in.FetchOffset, in.PartitionMaxBytes = partition, offset, 1<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, in)
	}
}

func forgetting(partitions ...int32) fetchPart {
	return func(req *kmsg.FetchRequest) { req.ForgottenTopics[0].Partitions = partitions }
}

func oneBatch(req *kmsg.FetchRequest) { req.MaxBytes = 1 }

// fetch describes the answer: each partition with its error or its bounds, and + if it has records.
func (r *sessionRig) fetch(parts ...fetchPart) string {
	req := kmsg.NewPtrFetchRequest()
	req.SessionID, req.SessionEpoch = r.id, r.epoch
	req.Topics = []kmsg.FetchRequestTopic{{Topic: r.topic, TopicID: r.topicID}}
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: r.topic, TopicID: r.topicID}}
	for _, part := range parts {
		part(req)
	}
	resp, err := req.RequestWith(harness.Context(r.t), r.brokers[r.version])
	harness.Must(r.t, err)
	var words []string
	switch {
	case resp.ErrorCode != 0:
		words = append(words, fmt.Sprint(kerr.TypedErrorForCode(resp.ErrorCode).Message, " in session ", resp.SessionID))
	case resp.SessionID == 0:
		words = append(words, "no session")
	case resp.SessionID != r.id:
		words, r.id, r.epoch = append(words, "new session"), resp.SessionID, 1
	default:
		r.epoch++
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			state := fmt.Sprint(p.LogStartOffset, "-", p.HighWatermark, strings.Repeat("+", min(len(p.RecordBatches), 1)))
			if p.ErrorCode != 0 {
				state = kerr.TypedErrorForCode(p.ErrorCode).Message
			}
			words = append(words, fmt.Sprint(p.Partition, ":", state))
		}
	}
	return strings.Join(words, " ")
}

func (r *sessionRig) want(answer string, parts ...fetchPart) {
	r.t.Helper()
	if got := r.fetch(parts...); got != answer {
		r.t.Errorf("got %q, want %q", got, answer)
	}
}

// as returns a rig that sends another session id and epoch.
func (r *sessionRig) as(id, epoch int32) *sessionRig {
	other := *r
	other.id, other.epoch = id, epoch
	return &other
}

const (
	noSuchSession = "FETCH_SESSION_ID_NOT_FOUND in session 0"
	wrongEpoch    = "INVALID_FETCH_SESSION_EPOCH in session 0"
)

// sessionScenarios each begin in a new session of partitions 0 and 1.
var sessionScenarios = map[string]func(*sessionRig){
	"changes": func(r *sessionRig) {
		r.want("")
		r.want("", at(0, 0))
		r.produce(1, 2)
		r.want("1:0-1+")
		r.want("1:0-1+")
		r.want("", at(1, 1))
		r.want("2:0-1", at(2, 1))
		var offsets kadm.Offsets
		offsets.AddOffset(r.topic, 1, 1, -1)
		_, err := kadm.NewClient(r.client).DeleteRecords(harness.Context(r.t), offsets)
		harness.Must(r.t, err)
		r.want("1:1-1")
		r.want("")
		r.want("2:0-1+", at(2, 0))
	},
	"errors": func(r *sessionRig) {
		r.want("0:OFFSET_OUT_OF_RANGE 7:UNKNOWN_TOPIC_OR_PARTITION", at(7, 0), at(0, 5))
		r.want("0:OFFSET_OUT_OF_RANGE 7:UNKNOWN_TOPIC_OR_PARTITION")
		r.want("0:0-0", at(0, 0), forgetting(7))
		r.want("1:UNKNOWN_LEADER_EPOCH", at(1, 0), func(req *kmsg.FetchRequest) { req.Topics[0].Partitions[0].CurrentLeaderEpoch = 9 })
		r.want("1:UNKNOWN_LEADER_EPOCH")
		r.want("1:0-0", at(1, 0))
	},
	"rotation": func(r *sessionRig) {
		r.produce(0, 1, 2)
		r.want("0:0-1+ 1:0-1 2:0-1", at(2, 0), oneBatch)
		r.want("1:0-1+", oneBatch)
		r.want("2:0-1+", oneBatch)
		r.want("0:0-1+", oneBatch)
		r.want("1:0-1+ 2:0-1+ 0:0-1+")
		r.epoch = 0
		r.want("new session 0:0-1+ 1:0-1", at(0, 0), at(1, 0), oneBatch)
		r.want("0:0-1+", oneBatch) // a full fetch moves nothing
	},
	"forgetting": func(r *sessionRig) {
		r.produce(0, 2)
		r.want("", at(2, 0), forgetting(0, 2, 9))
		r.want("0:0-1", at(0, 1))
		r.want("no session 0:0-1+", at(0, 0), forgetting(0, 1))
		r.want(noSuchSession)
	},
	"epochs": func(r *sessionRig) {
		r.as(r.id, 2).want(wrongEpoch, at(2, 0))
		r.as(r.id, -2).want(wrongEpoch)
		r.as(r.id^1, 1).want(noSuchSession)
		r.as(0, 1).want(noSuchSession)
		r.want("")
		r.as(r.id, 1).want(wrongEpoch)
		other := r.as(r.id, r.epoch)
		other.version = fetchByName + fetchByID - r.version
		other.want("FETCH_SESSION_TOPIC_ID_ERROR in session 0")
		r.want("")
	},
	"closing": func(r *sessionRig) {
		next := r.as(r.id, 0)
		next.want("new session 2:0-0", at(2, 0))
		r.want(noSuchSession)
		next.as(next.id, -1).want("no session 1:0-0", at(1, 0))
		next.want(noSuchSession)
		r.as(r.id, -1).want("no session")
		empty := r.as(r.id, 0)
		empty.want("new session")
		empty.want("no session")
	},
	"recreation": func(r *sessionRig) {
		r.deleteTopic()
		r.want("0:UNKNOWN_TOPIC_OR_PARTITION 1:UNKNOWN_TOPIC_OR_PARTITION")
		newID := r.createTopic()
		if r.version == fetchByName {
			r.want("0:0-0 1:0-0")
			return
		}
		r.want("0:INCONSISTENT_TOPIC_ID 1:INCONSISTENT_TOPIC_ID 2:UNKNOWN_TOPIC_ID", at(0, 0), at(2, 0))
		r.want("0:0-0", at(0, 0), forgetting(0, 1, 2), func(req *kmsg.FetchRequest) { req.Topics[0].TopicID = newID })
	},
}

func runSessionScenarios(t *testing.T, addr string) {
	for name, scenario := range sessionScenarios {
		for _, version := range []int16{fetchByName, fetchByID} {
			t.Run(fmt.Sprint(name, "-v", version), func(t *testing.T) {
				r := newSessionRig(t, addr, version)
				r.want("new session 0:0-0 1:0-0", at(0, 0), at(1, 0))
				scenario(r)
			})
		}
	}
}

func TestFetchSessionsFollowTheScenarios(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	runSessionScenarios(t, b.Kafka)
	b.Stop()
}

func TestCompatKafkasFetchSessionsFollowTheScenarios(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	runSessionScenarios(t, testenv.Kafka(t, os.Getenv("EBB_COMPAT_JARS")))
}

func TestAStockConsumerReadsManyPartitionsInOneSession(t *testing.T) {
	t.Parallel()
	const partitions = 300
	b := harness.SharedStack(t).Start()
	b.CreateTopic("orders", partitions)
	consumer, producer := b.Client(kgo.ConsumeTopics("orders")), b.ManualPartitionClient()
	for i := range int32(10) {
		sent := &kgo.Record{Topic: "orders", Partition: i * 31, Value: fmt.Append(nil, i)}
		harness.Must(t, producer.ProduceSync(harness.Context(t), sent).FirstErr())
		fetches := consumer.PollFetches(harness.Context(t))
		harness.Must(t, fetches.Err())
		harness.WantEqual(t, "records", fetches.NumRecords(), 1)
		harness.WantEqual(t, "value", string(fetches.Records()[0].Value), string(sent.Value))
	}
	b.AwaitMetric("ebb_fetch_session_partitions", partitions)
	harness.WantEqual(t, "sessions", b.Metric("ebb_fetch_sessions"), 1)
	harness.WantEqual(t, "refusals", b.Metric(`ebb_kafka_errors_total{api="Fetch",cause="refused"}`), 0)
	consumer.Close()
	testenv.Eventually(t, "the session to end", func() bool { return b.Metric("ebb_fetch_session_partitions") == 0 })
	b.Stop()
}
