package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/catalog"
)

// These build the response for an unauthorized user as Kafka does. Clients look for the
// error under each resource that they named.

func denyCreateTopics(req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse, reason *string) {
	for _, in := range firstOfEach(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }) {
		out := kmsg.NewCreateTopicsResponseTopic()
		out.Topic, out.Configs = in.Topic, []kmsg.CreateTopicsResponseTopicConfig{} // Java fails on null
		out.ErrorCode, out.ErrorMessage = kerr.TopicAuthorizationFailed.Code, reason
		resp.Topics = append(resp.Topics, out)
	}
}

func denyCreatePartitions(req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse, reason *string) {
	for _, in := range firstOfEach(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }) {
		resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{
			Topic: in.Topic, ErrorCode: kerr.TopicAuthorizationFailed.Code, ErrorMessage: reason,
		})
	}
}

func denyDeleteTopics(req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse, reason *string) {
	ref := func(t kmsg.DeleteTopicsRequestTopic) catalog.Ref {
		return catalog.Ref{Name: emptyIfNull(t.Topic), ID: t.TopicID}
	}
	for _, t := range firstOfEach(deletions(req), ref) {
		resp.Topics = append(resp.Topics, kmsg.DeleteTopicsResponseTopic{
			Topic: t.Topic, TopicID: t.TopicID, ErrorCode: kerr.TopicAuthorizationFailed.Code, ErrorMessage: reason,
		})
	}
}

func denyDeleteRecords(req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse, _ *string) {
	for _, in := range req.Topics {
		out := kmsg.DeleteRecordsResponseTopic{Topic: in.Topic}
		for _, p := range in.Partitions {
			out.Partitions = append(out.Partitions, kmsg.DeleteRecordsResponseTopicPartition{
				Partition: p.Partition, LowWatermark: -1, ErrorCode: kerr.TopicAuthorizationFailed.Code,
			})
		}
		resp.Topics = append(resp.Topics, out)
	}
}

func denyAlterConfigs(req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse, reason *string) {
	for _, in := range req.Resources {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource{
			ResourceType: in.ResourceType, ResourceName: in.ResourceName, ErrorCode: configDenial(in.ResourceType), ErrorMessage: reason,
		})
	}
}

func denyIncrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse, reason *string) {
	for _, in := range req.Resources {
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: in.ResourceType, ResourceName: in.ResourceName, ErrorCode: configDenial(in.ResourceType), ErrorMessage: reason,
		})
	}
}

func configDenial(kind kmsg.ConfigResourceType) int16 {
	if kind == kmsg.ConfigResourceTypeTopic {
		return kerr.TopicAuthorizationFailed.Code
	}
	return kerr.ClusterAuthorizationFailed.Code
}

func denyReassignments(req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse, reason *string) {
	resp.ErrorCode, resp.ErrorMessage = kerr.ClusterAuthorizationFailed.Code, reason
	for _, in := range req.Topics {
		out := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: in.Topic}
		for _, p := range in.Partitions {
			out.Partitions = append(out.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: resp.ErrorCode,
			})
		}
		resp.Topics = append(resp.Topics, out)
	}
}

func denyDeleteGroups(req *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse, _ *string) {
	for _, group := range firstOfEach(req.Groups, func(name string) string { return name }) {
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: group, ErrorCode: kerr.GroupAuthorizationFailed.Code})
	}
}

func denyOffsetDelete(_ *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse, _ *string) {
	resp.ErrorCode = kerr.GroupAuthorizationFailed.Code
}
