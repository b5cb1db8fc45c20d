package differential

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func kafkaJars(t *testing.T) string {
	jars, err := filepath.Abs(cmp.Or(os.Getenv("EBB_COMPAT_JARS"), "../../.tools/compat/jars"))
	harness.Must(t, err)
	return jars
}

func startKafka(t *testing.T) server {
	addr, saslAddr := testenv.KafkaWithSCRAM(t, kafkaJars(t), saslUser, saslPassword,
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users=User:ANONYMOUS;User:"+saslUser,
		// Nothing is to wait, or to happen by the clock.
		"group.initial.rebalance.delay.ms=0",
		"group.coordinator.append.linger.ms=0",
		"controller.quorum.append.linger.ms=0",
		"connection.failed.authentication.delay.ms=0",
		"log.initial.task.delay.ms=86400000",
		"offsets.retention.check.interval.ms=86400000",
		"max.incremental.fetch.session.cache.slots=1000000",
		"group.consumer.assignment.interval.ms=0",
		fmt.Sprint("group.consumer.session.timeout.ms=", sessionMillis),
		fmt.Sprint("group.consumer.max.session.timeout.ms=", 2*sessionMillis),
		"group.consumer.assignor.offload.enable=false",
	)
	c := &conn{addr: addr}
	defer c.close()
	testenv.Eventually(t, "Kafka to load its group coordinator", func() bool {
		found := ask[*kmsg.FindCoordinatorResponse](t, c, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
		return found.ErrorCode == 0
	})
	testenv.Eventually(t, "Kafka to load its transaction coordinator", func() bool {
		return ask[*kmsg.FindCoordinatorResponse](t, c, at(3, findCoordinator(1, "x"))).ErrorCode == 0 &&
			ask[*kmsg.ListTransactionsResponse](t, c, &kmsg.ListTransactionsRequest{}).ErrorCode == 0
	})
	turnOffEligibleLeaders(t, c)
	awaitMetadata(t, c, "start")
	testenv.Eventually(t, "Kafka to have producer ids", func() bool {
		return ask[*kmsg.InitProducerIDResponse](t, c, initProducerID(nil, -1, -1)).ErrorCode == 0
	})
	testenv.Eventually(t, "Kafka to load its groups", func() bool {
		return ask[*kmsg.ListGroupsResponse](t, c, &kmsg.ListGroupsRequest{}).ErrorCode == 0
	})
	return describeServer(t, addr, saslAddr)
}

// turnOffEligibleLeaders removes the one cluster setting that Kafka starts with (KIP-966).
func turnOffEligibleLeaders(t *testing.T, c *conn) {
	const safeDowngrade = 2
	updated := ask[*kmsg.UpdateFeaturesResponse](t, c, &kmsg.UpdateFeaturesRequest{Version: 2, TimeoutMillis: timeoutMillis, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{
		{Feature: "eligible.leader.replicas.version", UpgradeType: safeDowngrade},
	}})
	harness.Must(t, kerr.ErrorForCode(updated.ErrorCode))
	unset := ask[*kmsg.IncrementalAlterConfigsResponse](t, c, changeConfigs(resource{brokerResource, ""}, opDelete, "min.insync.replicas"))
	harness.Must(t, kerr.ErrorForCode(unset.Resources[0].ErrorCode))
}

// settle waits until Kafka has done what it does after answering a request.
func (s *scenario) settle(request kmsg.Request, response kmsg.Response) {
	c := s.kafka.conn
	switch req := request.(type) {
	case *kmsg.CreateTopicsRequest, *kmsg.DeleteTopicsRequest, *kmsg.CreatePartitionsRequest,
		*kmsg.AlterConfigsRequest, *kmsg.IncrementalAlterConfigsRequest, *kmsg.AlterPartitionAssignmentsRequest,
		*kmsg.CreateACLsRequest, *kmsg.DeleteACLsRequest, *kmsg.AlterClientQuotasRequest, *kmsg.AlterUserSCRAMCredentialsRequest:
		if response != nil && !validatesOnly(req) && anyEntrySucceeded(response) {
			awaitMetadata(s.t, c, s.prefix)
		}
	case *kmsg.MetadataRequest:
		if resp, ok := response.(*kmsg.MetadataResponse); ok && createsTopics(req) {
			s.awaitAutoCreation(resp)
		}
	case *kmsg.EndTxnRequest:
		awaitTransactionEnd(s.t, c, req.TransactionalID)
	case *kmsg.JoinGroupRequest:
		awaitGroupWrites(s.t, c, req.Group)
	case *kmsg.SyncGroupRequest:
		awaitGroupWrites(s.t, c, req.Group)
	case *kmsg.LeaveGroupRequest:
		awaitGroupWrites(s.t, c, req.Group)
	}
}

// awaitMetadata waits until the broker has applied all that the controller has acknowledged.
// It makes changes of its own, to the settings of a group, and waits until they show. That takes
// two, as a change shows when the broker begins to apply the batch of changes that holds it.
func awaitMetadata(t testing.TB, c *conn, owner string) {
	const key = "consumer.session.timeout.ms"
	name := "barrier-" + owner
	current := func() int {
		resp := ask[*kmsg.DescribeConfigsResponse](t, c, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: name, ConfigNames: []string{key}},
		}})
		value, err := strconv.Atoi(*resp.Resources[0].Configs[0].Value)
		harness.Must(t, err)
		return value
	}
	value := current()
	for range 2 {
		value++
		resp := ask[*kmsg.IncrementalAlterConfigsResponse](t, c, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: name,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Value: new(strconv.Itoa(value))}},
		}}})
		harness.Must(t, kerr.ErrorForCode(resp.Resources[0].ErrorCode))
		testenv.Eventually(t, "Kafka to apply its metadata", func() bool { return current() == value })
	}
}

// awaitAutoCreation waits for the topics that Kafka has called unknown and begun to create.
func (s *scenario) awaitAutoCreation(resp *kmsg.MetadataResponse) {
	unknown := func(t kmsg.MetadataResponseTopic) bool { return t.ErrorCode == kerr.UnknownTopicOrPartition.Code }
	again := &kmsg.MetadataRequest{Version: 9}
	for _, topic := range resp.Topics {
		if unknown(topic) {
			again.Topics = append(again.Topics, kmsg.MetadataRequestTopic{Topic: topic.Topic})
		}
	}
	if again.Topics == nil {
		return
	}
	testenv.Eventually(s.t, "Kafka to create topics on first use", func() bool {
		return !slices.ContainsFunc(ask[*kmsg.MetadataResponse](s.t, s.kafka.conn, again).Topics, unknown)
	})
	awaitMetadata(s.t, s.kafka.conn, s.prefix)
}

// awaitGroupWrites waits until reads see all that the group's coordinator has written. A fetch
// of stable offsets queues behind those writes.
func awaitGroupWrites(t testing.TB, c *conn, group string) {
	ask[*kmsg.OffsetFetchResponse](t, c, &kmsg.OffsetFetchRequest{Version: 7, Group: group, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{}})
}

// downgrade turns Kafka's answer into a version that Kafka 4 has dropped (KIP-896). Such a
// request goes to Kafka in the oldest version that it has.
func downgrade(t testing.TB, resp kmsg.Response, version int16) kmsg.Response {
	switch resp := resp.(type) {
	case *kmsg.ListOffsetsResponse:
		for _, topic := range resp.Topics {
			for i, p := range topic.Partitions {
				if p.Offset >= 0 {
					topic.Partitions[i].OldStyleOffsets = []int64{p.Offset}
				}
			}
		}
	case *kmsg.DescribeConfigsResponse:
		for _, resource := range resp.Resources {
			for i, config := range resource.Configs {
				resource.Configs[i].IsDefault = config.Source == kmsg.ConfigSourceDefaultConfig
			}
		}
	}
	old := kmsg.ResponseForKey(resp.Key())
	resp.SetVersion(version)
	old.SetVersion(version)
	harness.Must(t, old.ReadFrom(resp.AppendTo(nil)))
	return old
}
