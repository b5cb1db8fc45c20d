package e2e

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/test/harness"
)

// clusterContents tells all that clients can see of a cluster, in sorted lines. The data sets
// hold its output, so the form of a line is fixed. It names each field that it prints,
// so that what later releases add to an answer changes nothing.
func clusterContents(b *harness.Broker) []string {
	admin := b.Admin()
	defer admin.Close()
	metadata, err := admin.Metadata(harness.Context(b.T))
	harness.Must(b.T, err)
	lines := slices.Concat([]string{"cluster " + metadata.Cluster}, groupContents(b, admin), adminContents(b))
	metadata.Topics.FilterInternal() // which store nothing
	for name, topic := range metadata.Topics {
		harness.Must(b.T, topic.Err)
		lines = append(lines, fmt.Sprintf("topic %s has id %s", name, topic.ID))
		lines = slices.Concat(lines, logContents(b, admin, topic), settingContents(b, "topics/"+name), delayedContents(b, name))
	}
	slices.Sort(lines)
	return lines
}

func logContents(b *harness.Broker, admin *kadm.Client, topic kadm.TopicDetail) (lines []string) {
	t, name := b.T, topic.Topic
	starts, err := admin.ListStartOffsets(harness.Context(t), name)
	harness.Must(t, err)
	ends, err := admin.ListEndOffsets(harness.Context(t), name)
	harness.Must(t, err)
	byTime, err := admin.ListOffsetsAfterMilli(harness.Context(t), 1_700_000_002_001, name)
	harness.Must(t, err)
	var epochs kadm.OffsetForLeaderEpochRequest
	for p := range topic.Partitions {
		epochs.Add(name, p, 0)
	}
	epochEnds, err := admin.OffsetForLeaderEpoch(harness.Context(t), epochs)
	harness.Must(t, err)

	unread := map[int32]int64{} // the ends of the partitions
	for p, partition := range topic.Partitions {
		start, end := starts[name][p].Offset, ends[name][p].Offset
		if start < end {
			unread[p] = end
		}
		lines = append(lines, fmt.Sprintf("log %s/%d holds %d-%d in epoch %d; epoch 0 ends at %d; a search by time finds %d",
			name, p, start, end, partition.LeaderEpoch, epochEnds[name][p].EndOffset, byTime[name][p].Offset))
	}
	for _, r := range b.ReadUpTo(name, unread) {
		lines = append(lines, fmt.Sprintf("record %s/%d@%d codec %d time %d of type %d %s",
			name, r.Partition, r.Offset, r.Attrs.CompressionType(), r.Timestamp.UnixMilli(), r.Attrs.TimestampType(), payload(r)))
	}
	return lines
}

// payload spells out every byte of a record, and tells null from empty.
func payload(r *kgo.Record) string {
	spell := func(data []byte) string {
		if data == nil {
			return "null"
		}
		return fmt.Sprintf("%+q", data)
	}
	var headers []string
	for _, header := range r.Headers {
		headers = append(headers, header.Key+"="+spell(header.Value))
	}
	return fmt.Sprintf("key %s headers %s value %s", spell(r.Key), headers, spell(r.Value))
}

func groupContents(b *harness.Broker, admin *kadm.Client) (lines []string) {
	t := b.T
	groups, err := admin.ListGroups(harness.Context(t))
	harness.Must(t, err)
	consumerGroups, err := admin.DescribeConsumerGroups(harness.Context(t))
	harness.Must(t, err)
	for name := range groups {
		offsets, err := admin.FetchOffsets(harness.Context(t), name)
		harness.Must(t, err)
		harness.Must(t, offsets.Error())
		for _, o := range offsets.Sorted() {
			lines = append(lines, fmt.Sprintf("group %s is at %s/%d@%d epoch %d metadata %q", name, o.Topic, o.Partition, o.At, o.LeaderEpoch, o.Metadata))
		}
		if group, ok := consumerGroups[name]; ok {
			lines = append(lines, consumerGroupContents(group)...)
			continue
		}
		group := describeGroup(b, name)
		lines = append(lines, fmt.Sprintf("group %s is %s with protocol %q %q", name, group.State, group.ProtocolType, group.Protocol))
		for _, m := range group.Members {
			lines = append(lines, fmt.Sprintf("group %s has member %s instance %s client %s at %s metadata %x assignment %x",
				name, m.MemberID, *m.InstanceID, m.ClientID, m.ClientHost, m.ProtocolMetadata, m.MemberAssignment))
		}
	}
	return lines
}

func consumerGroupContents(g kadm.DescribedConsumerGroup) []string {
	lines := []string{fmt.Sprintf("group %s is %s in epoch %d with assignment %d by %s", g.Group, g.State, g.Epoch, g.AssignmentEpoch, g.AssignorName)}
	text := func(nullable *string) string { return *cmp.Or(nullable, new("null")) }
	for _, m := range g.Members {
		lines = append(lines, fmt.Sprintf("group %s has member %s in epoch %d instance %s rack %s client %s at %s topics %v regex %s assignment %v target %v",
			g.Group, m.MemberID, m.MemberEpoch, text(m.InstanceID), text(m.RackID), m.ClientID, m.ClientHost,
			m.SubscribedTopics, text(m.SubscribedTopicRegex), m.Assignment.Sorted(), m.TargetAssignment.Sorted()))
	}
	return lines
}

func describeGroup(b *harness.Broker, name string) kmsg.DescribeGroupsResponseGroup {
	described, err := (&kmsg.DescribeGroupsRequest{Groups: []string{name}}).RequestWith(harness.Context(b.T), b.Client())
	harness.Must(b.T, err)
	harness.Must(b.T, kerr.ErrorForCode(described.Groups[0].ErrorCode))
	return described.Groups[0]
}

func adminContents(b *harness.Broker) []string {
	type user struct {
		Name, Role string
		External   bool
	}
	type job struct {
		Name  string
		Pause *struct{ Since, Reason string }
	}
	lines := slices.Concat(settingContents(b, "cluster"), accessContents(b), undoContents(b))
	for _, u := range harness.AnswerTo[struct{ Users []user }](b, "/v1/users").Users {
		lines = append(lines, fmt.Sprintf("user %s is %s%s", u.Name, u.Role, map[bool]string{true: ", and external"}[u.External]))
	}
	for _, j := range harness.AnswerTo[struct{ Jobs []job }](b, "/v1/jobs").Jobs {
		if j.Pause != nil {
			lines = append(lines, fmt.Sprintf("job %s is paused since %s: %s", j.Name, j.Pause.Since, j.Pause.Reason))
		}
	}
	return lines
}

func settingContents(b *harness.Broker, scope string) (lines []string) {
	type setting struct{ Key, Value, Source string }
	for _, s := range harness.AnswerTo[struct{ Settings []setting }](b, "/v1/config/"+scope).Settings {
		if s.Source != "default" {
			lines = append(lines, fmt.Sprintf("setting of %s: %s=%s from the %s", scope, s.Key, s.Value, s.Source))
		}
	}
	return lines
}

// waitingRecord is a delayed record as the admin API shows it.
type waitingRecord struct {
	ID, Partition, Timestamp int64
	DueAt                    int64 `json:"due_at"`
	ProducedAt               int64 `json:"produced_at"`
	Key, Value               []byte
	Headers                  []struct{ Key, Value []byte }
}

func (w waitingRecord) payload() string {
	record := kgo.Record{Key: w.Key, Value: w.Value}
	for _, header := range w.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: string(header.Key), Value: header.Value})
	}
	return payload(&record)
}

func waitingRecords(b *harness.Broker, topic, query string) (records []waitingRecord) {
	for _, listed := range harness.AnswerTo[struct{ Records []waitingRecord }](b, "/v1/delayed/"+topic+query).Records {
		records = append(records, harness.AnswerTo[waitingRecord](b, fmt.Sprintf("/v1/delayed/%s/%d", topic, listed.ID)))
	}
	return records
}

func delayedContents(b *harness.Broker, topic string) (lines []string) {
	for _, w := range waitingRecords(b, topic, "") {
		lines = append(lines, fmt.Sprintf("delayed %s/%d id %d produced %d due %d time %d %s",
			topic, w.Partition, w.ID, w.ProducedAt, w.DueAt, w.Timestamp, w.payload()))
	}
	return lines
}
