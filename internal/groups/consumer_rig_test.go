package groups

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

// consumerClient is a member of the group "g" that uses the consumer protocol. It sends a field
// only if the coordinator may not know it, as stock clients do.
type consumerClient struct {
	Identity
	topics   []string
	regex    string
	assignor *string

	epoch                      int32
	assigned                   []Partition // as last told
	owned                      []Partition
	told, obeyed, acknowledged int                // how many assignments
	sent                       *ConsumerHeartbeat // all fields as of the last heartbeat, if that was answered
}

func newConsumer(name string, topics ...string) *consumerClient {
	return &consumerClient{Identity: Identity{MemberID: name}, topics: topics}
}

func newStaticConsumer(name string, topics ...string) *consumerClient {
	c := newConsumer(name, topics...)
	c.InstanceID = "pod"
	return c
}

func (c *consumerClient) fullRequest() ConsumerHeartbeat {
	return ConsumerHeartbeat{
		Group: "g", Identity: c.Identity, Epoch: c.epoch, ClientID: c.MemberID, RebalanceTimeout: new(rebalanceTimeout),
		Topics: append([]string{}, c.topics...), Regex: new(c.regex), Assignor: c.assignor, Owned: append([]Partition{}, c.owned...),
	}
}

// beat sends a heartbeat. The client does not act on an assignment before [consumerClient.obey].
func (b *broker) beat(c *consumerClient) error {
	full := c.fullRequest()
	r := full
	if c.sent != nil {
		r.RebalanceTimeout, r.Assignor = nil, nil
		if slices.Equal(r.Topics, c.sent.Topics) && *r.Regex == *c.sent.Regex {
			r.Topics, r.Regex = nil, nil
		}
		if c.acknowledged == c.obeyed {
			r.Owned = nil
		}
	}
	state, err := b.ConsumerHeartbeat(b.t.Context(), r)
	if c.sent = nil; err != nil {
		return err
	}
	c.epoch, c.sent, c.acknowledged = state.Epoch, &full, c.obeyed
	if state.Assignment != nil {
		c.assigned = state.Assignment
		c.told++
	}
	return nil
}

func (c *consumerClient) obey() { c.owned, c.obeyed = c.assigned, c.told }

func (b *broker) quit(c *consumerClient, epoch int32) error {
	c.owned, c.assigned = nil, nil
	_, err := b.ConsumerHeartbeat(b.t.Context(), ConsumerHeartbeat{Group: "g", Identity: c.Identity, Epoch: epoch})
	return err
}

// converge has the clients send heartbeats and obey, for as many rounds as a rebalance can take.
func (b *broker) converge(clients ...*consumerClient) {
	b.t.Helper()
	for range 4 {
		for _, c := range clients {
			must(b.t, b.beat(c))
			c.obey()
		}
	}
}

// passTime moves the clock on while the clients send heartbeats, and don't obey.
func (b *broker) passTime(span time.Duration, alive ...*consumerClient) {
	for end := time.Now().Add(span); time.Now().Before(end); {
		time.Sleep(min(time.Second, time.Until(end)))
		synctest.Wait()
		for _, c := range alive {
			_ = b.beat(c) // tests check the state of the group instead
		}
	}
}

func (b *broker) createTopic(name string, partitions int) meta.Topic {
	b.t.Helper()
	topic, err := b.store.Topics.Create(b.t.Context(), meta.NewTopic{Name: name, Partitions: partitions})
	must(b.t, err)
	b.catalog.Invalidate()
	return topic
}

// spell writes partitions as "a0 a1 b0". Those of a deleted topic have a question mark for its name.
func (b *broker) spell(partitions []Partition) string {
	names := b.topicNames()
	var words []string
	for _, p := range partitions {
		words = append(words, fmt.Sprint(cmp.Or(names[p.Topic], "?"), p.Index))
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func (b *broker) topicNames() map[meta.UUID]string {
	topics, err := b.catalog.All(b.t.Context())
	must(b.t, err)
	names := map[meta.UUID]string{}
	for _, topic := range topics {
		names[topic.UUID] = topic.Name
	}
	return names
}

func (b *broker) wantAssigned(c *consumerClient, want string) {
	b.t.Helper()
	equal(b.t, "assigned to "+c.MemberID, b.spell(c.assigned), want)
}

func (b *broker) wantConsumerGroup(phase Phase, members int) ConsumerDescription {
	b.t.Helper()
	d, err := b.DescribeConsumerGroup(b.t.Context(), "g")
	must(b.t, err)
	if d.Phase != phase || len(d.Members) != members {
		b.t.Fatalf("the group is %s with %d members, want %s with %d", d.Phase, len(d.Members), phase, members)
	}
	return d
}

func (b *broker) commitAs(memberID string, epoch int32, topic meta.Topic, index int32) error {
	_, err := b.Commit(b.t.Context(), CommitRequest{
		Group: "g", Identity: Identity{MemberID: memberID}, Generation: epoch, SupportsMemberEpochs: true,
		Offsets: map[meta.LogID]meta.Offset{topic.Logs[index]: {}}, Partitions: []Partition{{Topic: topic.UUID, Index: index}},
	})
	return err
}
