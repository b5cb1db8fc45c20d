package kafka

import (
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
)

func TestMetadataFollowsTheMembersAndTheClientsZone(t *testing.T) {
	b := start(t)
	b.topic("t", 32)
	peer, err := membership.NewLeases(b.plane.DB).Join(t.Context(), meta.Broker{ID: 8, Host: "localhost", Port: 1, Zone: "b"}, time.Hour)
	must(t, err)
	leaders := func(clientID string) (ids []int32) {
		c := b.dial()
		c.id = clientID
		for _, p := range c.metadata(metadataRequest(12))[0].Partitions {
			ids = append(ids, p.Leader)
		}
		slices.Sort(ids)
		return slices.Compact(ids)
	}
	if all, near := leaders("app"), leaders("app,diskless_az=b"); !slices.Equal(all, []int32{nodeID, 8}) || !slices.Equal(near, []int32{8}) {
		t.Errorf("leaders: %v, and for zone b %v", all, near)
	}

	must(t, membership.NewLeases(b.plane.DB).Leave(t.Context(), peer.Incarnation))
	if got := leaders("app,diskless_az=b"); !slices.Equal(got, []int32{nodeID}) {
		t.Errorf("leaders after the peer left: %v", got)
	}
}

func TestRedirectSendsFetchesAwayAndStillStoresProduces(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	c.mustProduce(topic, records(1))
	began := time.Now()
	c.fetch(fetchRequest(12, topic, 0))
	equal(t, "clients are connected", b.Redirect(), true)
	equal(t, "the consumer is waited for", !b.AllRedirected() || time.Since(began) >= time.Second, true)

	wantCode(t, c.fetch(fetchRequest(12, topic, 0)).ErrorCode, kerr.NotLeaderForPartition)
	equal(t, "all are redirected", b.AllRedirected(), true)
	c.mustProduce(topic, records(1))
	equal(t, "end", b.end(topic), 2)
	if late, err := net.Dial("tcp", c.RemoteAddr().String()); err == nil {
		late.Close()
		t.Error("a new connection was accepted")
	}
}

func TestReassignmentRecordsOnlyTheReplicationFactor(t *testing.T) {
	b := start(t)
	b.topic("t", 2)
	c := b.dial()
	reassign := func(mayChange bool, replicas ...[]int32) kmsg.AlterPartitionAssignmentsResponseTopicPartition {
		topic := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: "t"}
		for i, ids := range replicas {
			topic.Partitions = append(topic.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: int32(i), Replicas: ids})
		}
		return call[*kmsg.AlterPartitionAssignmentsResponse](c, &kmsg.AlterPartitionAssignmentsRequest{
			Version: 1, AllowReplicationFactorChange: mayChange, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{topic},
		}).Topics[0].Partitions[len(replicas)-1]
	}
	wantCode(t, reassign(false, []int32{1, 2}).ErrorCode, kerr.InvalidReplicationFactor)
	wantCode(t, reassign(true, nil).ErrorCode, kerr.NoReassignmentInProgress)
	wantCode(t, reassign(true, []int32{1}, []int32{1, 2}).ErrorCode, kerr.InvalidReplicaAssignment)
	wantCode(t, reassign(true, []int32{1, 2, 3}, []int32{3, 2, 1}).ErrorCode, nil)

	partition := c.metadata(metadataRequest(12))[0].Partitions[1]
	equal(t, "replicas", len(partition.Replicas), 3)
	equal(t, "leader", partition.Leader, nodeID)
	equal(t, "reassignments", len(call[*kmsg.ListPartitionReassignmentsResponse](c, &kmsg.ListPartitionReassignmentsRequest{}).Topics), 0)
}

func TestABrokerDescribesItselfBesideTheCluster(t *testing.T) {
	id := strconv.Itoa(nodeID)
	configs := call[*kmsg.DescribeConfigsResponse](start(t).dial(), &kmsg.DescribeConfigsRequest{
		Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: id, ConfigNames: []string{"node.id", "num.partitions"}},
		},
	}).Resources[0].Configs
	if len(configs) != 2 || *configs[0].Value != "1" || *configs[1].Value != id || !configs[1].ReadOnly {
		t.Errorf("configs %+v", configs)
	}
}
