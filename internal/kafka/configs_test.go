package kafka

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

type configEdit = kmsg.IncrementalAlterConfigsRequestResourceConfig

func topicResource(name string) resource  { return resource{kmsg.ConfigResourceTypeTopic, name} }
func brokerResource(name string) resource { return resource{kmsg.ConfigResourceTypeBroker, name} }

func editRequest(version int16, r resource, edits ...configEdit) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Version: version, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: r.kind, ResourceName: r.name, Configs: edits,
	}}}
}

func (c *client) edit(req *kmsg.IncrementalAlterConfigsRequest) kmsg.IncrementalAlterConfigsResponseResource {
	c.t.Helper()
	return call[*kmsg.IncrementalAlterConfigsResponse](c, req).Resources[0]
}

func (c *client) set(r resource, key, value string) kmsg.IncrementalAlterConfigsResponseResource {
	c.t.Helper()
	return c.edit(editRequest(1, r, configEdit{Name: key, Value: &value}))
}

func (c *client) describe(version int16, r resource, key string) kmsg.DescribeConfigsResponseResourceConfig {
	c.t.Helper()
	got := call[*kmsg.DescribeConfigsResponse](c, &kmsg.DescribeConfigsRequest{
		Version: version, IncludeSynonyms: true, IncludeDocumentation: true,
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name, ConfigNames: []string{key}}},
	}).Resources[0]
	wantCode(c.t, got.ErrorCode, nil)
	equal(c.t, "entries", len(got.Configs), 1)
	return got.Configs[0]
}

// Kafka's tool sends these to each broker, and fails to verify any reassignment if they are refused.
func TestTheThrottlesOfAReassignmentCanBeSetAndUnset(t *testing.T) {
	c, self := start(t).dial(), brokerResource("7")
	for _, key := range []string{"leader.replication.throttled.rate", "follower.replication.throttled.rate", "replica.alter.log.dirs.io.max.bytes.per.second"} {
		wantCode(t, c.set(self, key, "1000").ErrorCode, nil)
		equal(t, key, *c.describe(4, self, key).Value, "1000")
		wantCode(t, c.edit(editRequest(1, self, configEdit{Name: key, Op: kmsg.IncrementalAlterConfigOpDelete})).ErrorCode, nil)
		equal(t, key+" is at its default", c.describe(0, self, key).IsDefault, true)
	}
}

func TestTopicInheritsFromTheClusterUntilItSetsItsOwn(t *testing.T) {
	atBothEnds(t, incrementalAlterConfigsAPI(), func(t *testing.T, version int16) {
		b := start(t)
		b.topic("t", 1)
		c, topic := b.dial(), topicResource("t")
		equal(t, "default at version 0", c.describe(0, topic, "retention.ms").IsDefault, true)
		for _, tc := range []struct {
			target   resource
			edit     configEdit
			value    string
			source   kmsg.ConfigSource
			synonyms int
		}{
			{brokerResource(""), configEdit{Name: "log.retention.ms", Value: new("1000")}, "1000", kmsg.ConfigSourceDynamicDefaultBrokerConfig, 2},
			{topic, configEdit{Name: "retention.ms", Value: new("2000")}, "2000", kmsg.ConfigSourceDynamicTopicConfig, 3},
			{brokerResource(fmt.Sprint(nodeID)), configEdit{Name: "log.retention.ms", Value: new("3000")}, "2000", kmsg.ConfigSourceDynamicTopicConfig, 3},
			{topic, configEdit{Name: "retention.ms", Op: kmsg.IncrementalAlterConfigOpDelete}, "3000", kmsg.ConfigSourceDynamicDefaultBrokerConfig, 2},
		} {
			wantCode(t, c.edit(editRequest(version, tc.target, tc.edit)).ErrorCode, nil)
			got := c.describe(4, topic, "retention.ms")
			equal(t, "value", *got.Value, tc.value)
			equal(t, "source", got.Source, tc.source)
			equal(t, "synonyms", len(got.ConfigSynonyms), tc.synonyms)
			equal(t, "type", got.ConfigType, kmsg.ConfigTypeLong)
			equal(t, "documented", *got.Documentation != "", true)
		}
		equal(t, "value on the broker", *c.describe(4, brokerResource(fmt.Sprint(nodeID)), "log.retention.ms").Value, "3000")
	})
}

func TestAlterConfigsUnsetsWhatItDoesNotName(t *testing.T) {
	atBothEnds(t, alterConfigsAPI(), func(t *testing.T, version int16) {
		c, topic := start(t).dial(), topicResource("t")
		c.create(7, configured("retention.bytes", new("5")))
		req := &kmsg.AlterConfigsRequest{Version: version, Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: topic.kind, ResourceName: topic.name,
			Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("9")}},
		}}}
		for _, want := range []string{"5", "-1"} {
			req.ValidateOnly = want == "5"
			wantCode(t, call[*kmsg.AlterConfigsResponse](c, req).Resources[0].ErrorCode, nil)
			equal(t, "retention.bytes", *c.describe(4, topic, "retention.bytes").Value, want)
		}
		equal(t, "retention.ms", *c.describe(4, topic, "retention.ms").Value, "9")
	})
}

func TestBadAlterationIsRefusedWhole(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	c, topic := b.dial(), topicResource("t")
	good := configEdit{Name: "retention.ms", Value: new("1")}
	bad := configEdit{Name: "retention.bytes", Value: new("lots")}
	twice := editRequest(1, topic, good)
	twice.Resources = append(twice.Resources, twice.Resources[0])
	for _, tc := range []struct {
		req   *kmsg.IncrementalAlterConfigsRequest
		code  *kerr.Error
		cause string
	}{
		{editRequest(1, topic, good, bad), kerr.InvalidConfig, "lots"},
		{editRequest(1, topic, good, configEdit{Name: "cleanup.policy", Op: 2, Value: new("archive")}), kerr.InvalidConfig, "compact,delete"},
		{editRequest(1, topic, good, configEdit{Name: "retention.bytes"}), kerr.InvalidRequest, "null"},
		{editRequest(1, topic, good, configEdit{Name: "retention.bytes", Op: 9}), kerr.InvalidRequest, "operation 9"},
		{editRequest(1, topic, good, good), kerr.InvalidRequest, "more than once"},
		{twice, kerr.InvalidRequest, "more than once"},
		{editRequest(1, topicResource("missing"), good), kerr.UnknownTopicOrPartition, "missing"},
		{editRequest(1, topicResource(""), good), kerr.InvalidRequest, "name is empty"},
		{editRequest(1, topicResource("a/b"), bad), kerr.InvalidTopicException, "a/b"},
		{editRequest(1, topicResource("a/b"), configEdit{Name: "retention.ms", Op: 2, Value: new("1")}), kerr.InvalidConfig, "only a list"},
		{editRequest(1, topicResource("missing"), bad), kerr.InvalidConfig, "lots"},
		{editRequest(1, brokerResource(""), bad), kerr.InvalidRequest, "lots"},
		{editRequest(1, brokerResource("99"), good), kerr.InvalidRequest, "--entity-default"},
		{editRequest(1, resource{kmsg.ConfigResourceTypeBrokerLogger, ""}, good), kerr.InvalidRequest, "type 8"},
	} {
		got := c.edit(tc.req)
		wantRefusal(t, got.ErrorCode, got.ErrorMessage, tc.code, tc.cause)
	}
	equal(t, "answers for a resource given twice", len(call[*kmsg.IncrementalAlterConfigsResponse](c, twice).Resources), 2)
	dry := editRequest(1, topic, good)
	dry.ValidateOnly = true
	wantCode(t, c.edit(dry).ErrorCode, nil)
	equal(t, "source", c.describe(4, topic, "retention.ms").Source, kmsg.ConfigSourceDefaultConfig)
}

func TestAListThatATopicInheritsIsEditedAndNotReplaced(t *testing.T) {
	const key = "retention.consumed.groups"
	b := start(t)
	inherited := meta.Update{Changes: []settings.Change{{Key: key, Value: "audit,billing"}}}
	must(t, b.plane.Topics.Configure(t.Context(), meta.Policy{Prefix: "shop."}, inherited))
	c := b.dial()
	for want, edit := range map[string]configEdit{
		"audit,billing,search": {Name: key, Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("search")},
		"audit":                {Name: key, Op: kmsg.IncrementalAlterConfigOpSubtract, Value: new("billing")},
	} {
		topic := topicResource(b.topic("shop."+*edit.Value, 1).Name)
		wantCode(t, c.edit(editRequest(1, topic, edit)).ErrorCode, nil)
		equal(t, "groups", *c.describe(4, topic, key).Value, want)
	}
}

func TestReplacingOneBrokersSettingsUnsetsNoneOfTheClusters(t *testing.T) {
	c, cluster := start(t).dial(), brokerResource("")
	wantCode(t, c.set(cluster, "log.retention.ms", "-1").ErrorCode, nil)
	for _, step := range []struct{ name, want string }{{fmt.Sprint(nodeID), "-1"}, {"", "604800000"}} {
		wantCode(t, call[*kmsg.AlterConfigsResponse](c, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: step.name,
			Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "num.partitions", Value: new("3")}},
		}}}).Resources[0].ErrorCode, nil)
		equal(t, "partitions", *c.describe(4, cluster, "num.partitions").Value, "3")
		equal(t, "retention", *c.describe(4, cluster, "log.retention.ms").Value, step.want)
	}
}

func TestValuesAreDescribedInKafkasSpelling(t *testing.T) {
	c, topic := start(t).dial(), topicResource("t")
	c.create(7, newTopic("t", 1, 1))
	for _, tc := range []struct{ key, given, want string }{
		{"preallocate", "TRUE", "true"},
		{"retention.ms", "+007", "7"},
		{"min.cleanable.dirty.ratio", ".50", "0.5"},
		{"min.cleanable.dirty.ratio", "1", "1.0"},
		{"leader.replication.throttled.replicas", "0:1, 1:1", "0:1,1:1"},
		{"max.decompressed.message.bytes", "1", "1"},
		{"remote.copy.lag.ms", "-1", "-1"},
		{"remote.copy.lag.bytes", "1", "1"},
		{"errors.deadletterqueue.group.enable", "true", "true"},
	} {
		wantCode(t, c.set(topic, tc.key, tc.given).ErrorCode, nil)
		got := c.describe(4, topic, tc.key)
		equal(t, tc.key, *got.Value, tc.want)
		equal(t, "its synonym", *got.ConfigSynonyms[0].Value, tc.want)
	}
}

func TestReadOnlyBrokerSettingsSayWhereTheyComeFrom(t *testing.T) {
	c := start(t).dial()
	for key, want := range map[string]string{
		"node.id": "STATIC_BROKER_CONFIG 1", "broker.id": "STATIC_BROKER_CONFIG 2", "broker.rack": "DEFAULT_CONFIG 0", "delete.topic.enable": "DEFAULT_CONFIG 1",
	} {
		got := c.describe(4, brokerResource(fmt.Sprint(nodeID)), key)
		equal(t, "source and synonyms of "+key, fmt.Sprint(got.Source, " ", len(got.ConfigSynonyms)), want)
	}
}
