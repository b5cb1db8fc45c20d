package kafka

import (
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/meta"
)

// errorCodes collects each ErrorCode in a response, however deep.
func errorCodes(v reflect.Value) (codes []int16) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Slice:
		for _, element := range v.Seq2() {
			codes = append(codes, errorCodes(element)...)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Name == "ErrorCode" {
				codes = append(codes, int16(value.Int()))
			} else if field.IsExported() {
				codes = append(codes, errorCodes(value)...)
			}
		}
	}
	return codes
}

func TestEachChangeIsRefusedToAClientAndOnABrokerThatMayNotMakeIt(t *testing.T) {
	var readOnly atomic.Bool
	b := startTLS(t, withUsers(t), func(cfg *setup) {
		cfg.Writable = func() error { return map[bool]error{true: clustermarker.ErrReadOnly}[readOnly.Load()] }
	})
	topic := b.topic("t", 1)
	b.logIn("client").mustProduce(topic, records(1))
	refusesEachChange(t, b, topic, b.logIn("client"))
	readOnly.Store(true)
	refusesEachChange(t, b, topic, b.logIn("admin"))
}

func refusesEachChange(t *testing.T, b tlsBroker, topic meta.Topic, c *client) {
	before, err := b.plane.Topics.CatalogVersion(t.Context())
	must(t, err)

	requests := map[kmsg.Request]*kerr.Error{
		&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "new", NumPartitions: 1, ReplicationFactor: 1}}}: kerr.TopicAuthorizationFailed,
		&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}}:                         kerr.TopicAuthorizationFailed,
		&kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: topic.UUID}}}:       kerr.TopicAuthorizationFailed,
		&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: -1}},
		}}}: kerr.TopicAuthorizationFailed,
		&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t",
		}}}: kerr.TopicAuthorizationFailed,
		&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker,
		}}}: kerr.ClusterAuthorizationFailed,
		&kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{1, 2}}},
		}}}: kerr.ClusterAuthorizationFailed,
		&kmsg.DeleteGroupsRequest{Groups: []string{"g"}}: kerr.GroupAuthorizationFailed,
		&kmsg.OffsetDeleteRequest{Group: "g"}:            kerr.GroupAuthorizationFailed,

		&kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{}}}:   kerr.ClusterAuthorizationFailed,
		&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{anyACL()}}: kerr.ClusterAuthorizationFailed,
		setQuota("a", "producer_byte_rate", 1):                                     kerr.ClusterAuthorizationFailed,
		upsertScram("a"):                                                           kerr.ClusterAuthorizationFailed,
	}
	untested := maps.Clone(b.apis)
	maps.DeleteFunc(untested, func(key kmsg.Key, _ api) bool { return !b.access[key].changes })
	for req, want := range requests {
		a, served := b.apis[kmsg.Key(req.Key())]
		delete(untested, kmsg.Key(req.Key()))
		for version := a.versions.oldest; served && version <= a.versions.newest; version++ {
			req.SetVersion(version)
			codes := errorCodes(reflect.ValueOf(call[kmsg.Response](c, req)))
			if len(codes) == 0 || slices.ContainsFunc(codes, func(code int16) bool { return code != want.Code }) {
				t.Errorf("%s v%d: got the codes %v, want %v", kmsg.NameForKey(req.Key()), version, codes, want)
			}
		}
	}
	equal(t, "admin requests that are missing above", len(untested), 0)

	after, err := b.plane.Topics.CatalogVersion(t.Context())
	must(t, err)
	equal(t, "the cluster", after, before)
	wantCode(t, c.fetch(fetchRequest(12, topic, 0)).ErrorCode, nil)
}

func TestOnlyAnAdminCreatesATopicOnFirstUse(t *testing.T) {
	b := startTLS(t, withUsers(t))
	client, req := b.logIn("client"), metadataRequest(12, "new")
	req.IncludeTopicAuthorizedOperations = true
	wantCode(t, client.metadata(req)[0].ErrorCode, kerr.UnknownTopicOrPartition)
	req.AllowAutoTopicCreation = true
	wantCode(t, client.metadata(req)[0].ErrorCode, kerr.TopicAuthorizationFailed)

	for _, user := range []string{"admin", "client"} {
		topic := b.logIn(user).metadata(req)[0]
		wantCode(t, topic.ErrorCode, nil)
		equal(t, user+" is told that it may delete", topic.AuthorizedOperations&(1<<kmsg.ACLOperationDelete) != 0, user == "admin")
	}
}

func TestDemotedOrDeletedUserLosesAccessOnOpenConnections(t *testing.T) {
	b := startTLS(t, withUsers(t))
	topic, c, consumer := b.topic("t", 1), b.logIn("admin"), b.logIn("admin")
	trim := &kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{}},
	}}}
	wantCode(t, call[*kmsg.DeleteRecordsResponse](c, trim).Topics[0].Partitions[0].ErrorCode, nil)

	_, _, err := auth.NewStore(b.plane.DB).Set(t.Context(), auth.UserChange{Name: "admin", Role: auth.RoleClient})
	must(t, err)
	b.logIn("client") // which brings the next poll forward
	wantCode(t, call[*kmsg.DeleteRecordsResponse](c, trim).Topics[0].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed)

	b.park(consumer, topic)
	must(t, auth.NewStore(b.plane.DB).Delete(t.Context(), "admin"))
	b.logIn("client").mustProduce(topic, records(1))
	consumer.expectEOF()
	c.send(produceRequest(9, topic, records(1)))
	c.expectEOF()
	equal(t, "records stored", b.end(topic), 1)
}
