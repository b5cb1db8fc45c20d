package kafka

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

const (
	// defaultReplicationFactor is Kafka's. No factor has an effect here.
	defaultReplicationFactor = 1
	// maxNewTopics bounds one request, whose response lists every setting of each.
	maxNewTopics = 10_000
)

func createTopicsAPI() api { return handle(versions{0, 7}, exclusive, (*Server).createTopics) }

// createTopics returns the settings of each new topic (KIP-525).
func (s *Server) createTopics(ctx context.Context, _ session, req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse) error {
	name := func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }
	named := countByKey(req.Topics, name)
	for _, in := range firstOfEach(req.Topics, name) {
		var topic meta.Topic
		spec, err := s.newTopic(in)
		switch {
		case len(named) > maxNewTopics:
			err = refuse(kerr.PolicyViolation, "one request can create at most %d topics", maxNewTopics)
		case named[in.Topic] > 1:
			err = errNamedTwice("topic")
		case s.internal.find(catalog.Ref{Name: in.Topic}) != nil:
			err = s.refuseInternalName(ctx, in.Topic)
		case err == nil:
			spec.DryRun = req.ValidateOnly
			topic, err = s.cfg.ControlPlane.Topics.Create(ctx, spec)
			s.invalidateCatalog(err, req.ValidateOnly)
		}

		out := kmsg.NewCreateTopicsResponseTopic()
		out.Topic, out.Configs = in.Topic, []kmsg.CreateTopicsResponseTopicConfig{} // Java fails on null
		if out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, err); err == nil {
			out.TopicID, out.NumPartitions, out.ReplicationFactor = topic.UUID, int32(len(topic.Logs)), topic.ReplicationFactor
			for _, entry := range topic.Layers.DescribeTopic() {
				out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{
					Name: entry.Key, Value: new(entry.Value), Source: int8(configSource(entry.Source)),
				})
			}
		}
		resp.Topics = append(resp.Topics, out)
	}
	return nil
}

// refuseInternalName gives the code of a Kafka that has created its internal topic.
func (s *Server) refuseInternalName(ctx context.Context, name string) error {
	switch l := s.findLatest(ctx, []catalog.Ref{{Name: name}})[0]; {
	case l.err != nil:
		return l.err
	case l.topic.Internal:
		return refuse(kerr.TopicAlreadyExists, "%v", meta.InternalTopicError(name))
	default:
		return fmt.Errorf("%w: %s", meta.ErrTopicExists, name)
	}
}

// newTopic checks what is specific to Kafka's protocol, where -1 selects a default
// (KIP-464). The control plane checks the rest.
func (s *Server) newTopic(in kmsg.CreateTopicsRequestTopic) (meta.NewTopic, error) {
	spec := meta.NewTopic{Name: in.Topic, ReplicationFactor: defaultReplicationFactor, Settings: map[string]string{}}
	for _, config := range in.Configs {
		if config.Value == nil {
			return spec, fmt.Errorf("%w: %q has a null value", settings.ErrInvalid, config.Name)
		}
		spec.Settings[config.Name] = *config.Value
	}
	switch assigned := in.ReplicaAssignment; {
	case len(assigned) > 0 && (in.NumPartitions != -1 || in.ReplicationFactor != -1):
		return spec, refuse(kerr.InvalidRequest, "with a replica assignment, the partition count and replication factor must be -1")
	case len(assigned) > 0:
		spec.Partitions, spec.ReplicationFactor = len(assigned), int16(len(assigned[0].Replicas))
		return spec, s.checkAssignment(assigned)
	case in.NumPartitions < 1 && in.NumPartitions != -1:
		return spec, refuse(kerr.InvalidPartitions, "the partition count is %d, but must be at least 1, or -1 for the default", in.NumPartitions)
	case in.ReplicationFactor < 1 && in.ReplicationFactor != -1:
		return spec, refuse(kerr.InvalidReplicationFactor, "the replication factor is %d, but must be at least 1, or -1 for the default", in.ReplicationFactor)
	}
	spec.Partitions = max(int(in.NumPartitions), 0)
	spec.ReplicationFactor = max(in.ReplicationFactor, defaultReplicationFactor)
	return spec, nil
}

// checkAssignment checks an assignment by Kafka's rules. Only its numbers of partitions and
// replicas are stored.
func (s *Server) checkAssignment(assigned []kmsg.CreateTopicsRequestTopicReplicaAssignment) error {
	seen, brokers := make([]bool, len(assigned)), s.cfg.Cluster.Brokers()
	for _, a := range assigned {
		if a.Partition < 0 || int(a.Partition) >= len(seen) || seen[a.Partition] {
			return refuse(kerr.InvalidReplicaAssignment, "the assignment must name each partition from 0 to %d once", len(seen)-1)
		}
		seen[a.Partition] = true
		if err := checkReplicas(a.Replicas, len(assigned[0].Replicas), brokers); err != nil {
			return err
		}
	}
	return nil
}

// checkReplicas checks the brokers that are assigned to one partition. Unlike
// Kafka it lets one be named twice, as Metadata does when there are too few.
func checkReplicas(ids []int32, factor int, brokers []meta.Broker) error {
	if err := checkReplicaCount(len(ids)); err != nil {
		return err
	}
	if !agreesWithFactor(len(ids), factor) {
		return refuse(kerr.InvalidReplicaAssignment, "a partition is assigned %d replicas, but needs %d", len(ids), factor)
	}
	for _, id := range ids {
		if !slices.ContainsFunc(brokers, func(n meta.Broker) bool { return n.ID == id }) {
			return refuse(kerr.InvalidReplicaAssignment, "the assignment names broker %d, which is not in the cluster", id)
		}
	}
	return nil
}

func checkReplicaCount(replicas int) error {
	if replicas == 0 || replicas > math.MaxInt16 {
		return refuse(kerr.InvalidReplicaAssignment, "a partition can't have %d replicas", replicas)
	}
	return nil
}

// agreesWithFactor reports whether a number of replicas is the factor, or the capped number
// that Metadata lists for it.
func agreesWithFactor(replicas, factor int) bool {
	return replicas == factor || replicas == min(factor, maxListedReplicas)
}
