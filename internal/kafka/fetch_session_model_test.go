package kafka

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
)

// sessionModel is a fetch session as KIP-227 describes it: a full fetch of an ordered list of
// partitions, less those of which the client knows all.
type sessionModel struct {
	partitions []*modelPartition
	id, epoch  int32
}

type modelPartition struct {
	topicPartition
	in   kmsg.FetchRequestTopicPartition
	sent [2]int64
}

func (m *sessionModel) indexOf(key topicPartition) int {
	return slices.IndexFunc(m.partitions, func(p *modelPartition) bool { return p.topicPartition == key })
}

func (m *sessionModel) apply(req *kmsg.FetchRequest) {
	for _, t := range req.Topics {
		key := topicPartition{t.Topic, t.Partitions[0].Partition}
		if m.indexOf(key) < 0 {
			m.partitions = append(m.partitions, &modelPartition{topicPartition: key, sent: [2]int64{-1, -1}})
		}
		m.partitions[m.indexOf(key)].in = t.Partitions[0]
	}
	for _, t := range req.ForgottenTopics {
		if i := m.indexOf(topicPartition{t.Topic, t.Partitions[0]}); i >= 0 {
			m.partitions = slices.Delete(m.partitions, i, i+1)
		}
	}
}

// expect gets the answer from a fetch without a session.
func (m *sessionModel) expect(c *client, maxBytes int32) (want []string) {
	full := kmsg.NewPtrFetchRequest()
	full.Version, full.MaxBytes = 12, maxBytes
	for _, p := range m.partitions {
		full.Topics = append(full.Topics, kmsg.FetchRequestTopic{Topic: p.topic, Partitions: []kmsg.FetchRequestTopicPartition{p.in}})
	}
	for _, t := range call[*kmsg.FetchResponse](c, full).Topics {
		out := t.Partitions[0]
		i := m.indexOf(topicPartition{t.Topic, out.Partition})
		p, bounds := m.partitions[i], [2]int64{out.LogStartOffset, out.HighWatermark}
		if len(out.RecordBatches) > 0 || out.ErrorCode != 0 || bounds != p.sent {
			want = append(want, describeFetched(t.Topic, out))
		}
		if p.sent = bounds; len(out.RecordBatches) > 0 {
			m.partitions = append(slices.Delete(m.partitions, i, i+1), p)
		}
	}
	return want
}

func describeFetched(topic string, p kmsg.FetchResponseTopicPartition) string {
	return fmt.Sprintf("%s/%d: error %d, %d-%d, %x\n", topic, p.Partition, p.ErrorCode, p.LogStartOffset, p.HighWatermark, p.RecordBatches)
}

// randomFetch moves, adds and forgets a few partitions.
func (m *sessionModel) randomFetch(random *rand.Rand) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.SessionID, req.SessionEpoch, req.MaxBytes = 12, m.id, m.epoch, []int32{1, 200, 1 << 20}[random.IntN(3)]
	for range random.IntN(4) {
		key, in := randomPartition(random), kmsg.NewFetchRequestTopicPartition()
		in.Partition, in.FetchOffset, in.PartitionMaxBytes = key.partition, random.Int64N(3), []int32{100, 1 << 20}[random.IntN(2)]
		if i := m.indexOf(key); i >= 0 && random.IntN(4) > 0 {
			in.FetchOffset = max(m.partitions[i].sent[1], 0)
		}
		if random.IntN(20) == 0 {
			in.CurrentLeaderEpoch = testEpoch - 1
		}
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: key.topic, Partitions: []kmsg.FetchRequestTopicPartition{in}})
	}
	if key := randomPartition(random); random.IntN(3) == 0 {
		req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: key.topic, Partitions: []int32{key.partition}}}
	}
	return req
}

func randomPartition(random *rand.Rand) topicPartition {
	return topicPartition{fmt.Sprint("t", random.IntN(2)), random.Int32N(4)}
}

// changeAtRandom makes a request that may well be refused.
func changeAtRandom(c *client, random *rand.Rand) {
	var req kmsg.Request
	switch key, n := randomPartition(random), random.IntN(40); {
	case n == 0:
		req = &kmsg.DeleteTopicsRequest{TopicNames: []string{key.topic}}
	case n < 7:
		req = &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: key.topic, NumPartitions: 3, ReplicationFactor: 1}}}
	case n < 9:
		req = &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: key.topic, Count: 4}}}
	case n < 14:
		trim := deleteRecordsRequest(2, key.topic, random.Int64N(4)-1)
		trim.Topics[0].Partitions[0].Partition, req = key.partition, trim
	default:
		produce := produceRequest(9, meta.Topic{Name: key.topic}, records(1))
		produce.Topics[0].Partitions[0].Partition, req = key.partition, produce
	}
	call[kmsg.Response](c, req)
}

func TestFetchSessionAnswersAsAFullFetchLessWhatIsKnown(t *testing.T) {
	for seed := range uint64(3) {
		random, b := rand.New(rand.NewPCG(seed, 0)), start(t)
		c, idle := b.dial(), b.topic("idle", 1)
		m := sessionModel{id: c.openSession(idle, 1), epoch: 1}
		m.apply(sessionRequest(0, 0, idle, 1))
		m.expect(c, 1)
		withRecords := 0
		for ; m.epoch < 300; m.epoch++ {
			other := b.dial() // a refused produce can close its connection
			changeAtRandom(other, random)
			must(t, other.Close())

			req := m.randomFetch(random)
			m.apply(req)
			var got []string
			for _, topic := range call[*kmsg.FetchResponse](c, req).Topics {
				for _, p := range topic.Partitions {
					got = append(got, describeFetched(topic.Topic, p))
					withRecords += min(len(p.RecordBatches), 1)
				}
			}
			want := m.expect(c, req.MaxBytes)
			if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
				t.Fatalf("seed %d, epoch %d:\ngot  %v\nwant %v", seed, m.epoch, got, want)
			}
		}
		equal(t, "records were fetched often", withRecords > 100, true)
	}
}
