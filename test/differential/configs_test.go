package differential

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	topicResource  = kmsg.ConfigResourceTypeTopic
	brokerResource = kmsg.ConfigResourceTypeBroker
)

// splitSetting takes key=value, or a key alone for a null value.
func splitSetting(setting string) (key string, value *string) {
	key, text, hasValue := strings.Cut(setting, "=")
	if hasValue {
		value = &text
	}
	return key, value
}

// settingEdges has the bounds of each topic setting, and the values just beyond.
func settingEdges() (settings []string) {
	for _, line := range []string{
		"cleanup.policy=delete|compact|compact,delete|delete,delete||Delete| delete |none",
		"compression.gzip.level=-2|-1|0|1|9|10", "compression.lz4.level=0|1|17|18", "compression.zstd.level=-131073|-131072|22|23",
		"compression.type=producer|uncompressed|gzip|snappy|lz4|zstd|none|GZIP|",
		"delete.retention.ms=-1|0", "file.delete.delay.ms=-1|0", "flush.messages=0|1", "flush.ms=-1|0", "index.interval.bytes=-1|0|2147483648",
		"follower.replication.throttled.replicas=|*|0:1,1:1|0:1, 1:1|x|0", "leader.replication.throttled.replicas=*|0:1|*,0:1",
		"local.retention.bytes=-3|-2|-1|1", "local.retention.ms=-3|-2|-1|1",
		"max.compaction.lag.ms=0|1", "min.compaction.lag.ms=-1|0", "max.message.bytes=-1|0|2147483647|2147483648",
		"message.downconversion.enable=true", "message.format.version=3.0-IV1", "message.timestamp.difference.max.ms=1",
		"message.timestamp.after.max.ms=-1|0", "message.timestamp.before.max.ms=-1|0", "message.timestamp.type=LogAppendTime|createtime|",
		"min.cleanable.dirty.ratio=-0.1|0|1|1.1|.50|1e-1|x", "min.insync.replicas=0|1|2", "preallocate=true|TRUE|1|",
		"remote.log.copy.disable=true", "remote.log.delete.on.disable=true", "remote.storage.enable=false|true",
		"retention.bytes=-2|-1|0", "retention.ms=-2|-1|0|+5|007| 5 |1.0|1e3|0x10||9223372036854775807|9223372036854775808",
		"segment.bytes=13|14|1048575|1048576|2147483648", "segment.index.bytes=3|4|1023|1024", "segment.jitter.ms=-1|0", "segment.ms=0|1",
		"errors.deadletterqueue.group.enable=true", "max.decompressed.message.bytes=0|1|2147483640", "remote.copy.lag.bytes=-2|-1", "remote.copy.lag.ms=-2|0",
		"unclean.leader.election.enable=true|no", "log.retention.ms=1", "Retention.ms=1", "unknown=1", "=1", "dedupe.enable=true",
	} {
		key, values, _ := strings.Cut(line, "=")
		for value := range strings.SplitSeq(values, "|") {
			settings = append(settings, key+"="+value)
		}
	}
	return settings
}

// setting has no value that would make either broker drop records or roll a segment.
func (s *scenario) setting() string {
	return mostly(s, 8,
		pick(s, "retention.ms=-1", "retention.ms=864000000", "retention.bytes=1000000000", "max.message.bytes=150", "max.message.bytes=100000",
			"cleanup.policy=delete", "segment.bytes=16777216", "min.insync.replicas=1", "message.timestamp.type=CreateTime", "compression.type=producer",
			"min.cleanable.dirty.ratio=0.25", "leader.replication.throttled.replicas=0:1", "leader.replication.throttled.replicas=1:1,0:1"),
		"unknown=1", "retention.ms=x", "retention.ms=-2", "retention.ms", "cleanup.policy=none", "max.message.bytes=")
}

// resource is what a request about settings names.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// oddResources don't exist, or have no settings in Ebb.
func (s *scenario) oddResources() []resource {
	return []resource{
		{topicResource, s.prefix + "unknown"}, {topicResource, ""}, {topicResource, "no spaces"}, {brokerResource, "2"}, {brokerResource, "x"},
		{0, "x"}, {3, "x"},
	}
}

func (s *scenario) resource() resource {
	return mostly(s, 15, resource{topicResource, s.topicName()}, resource{brokerResource, "2"}, resource{brokerResource, "x"})
}

func describeConfigs(r resource, keys ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Version: 4, IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: r.kind, ResourceName: r.name, ConfigNames: keys},
	}}
}

func describeConfigsEdges(s *scenario) {
	a := resource{topicResource, s.createTopic("a", 1, "retention.ms=86400000", "segment.bytes=16777216")}
	documented, twice := describeConfigs(a), describeConfigs(a, "retention.ms")
	documented.IncludeDocumentation, documented.IncludeSynonyms = true, false
	twice.Resources = append(twice.Resources, twice.Resources...)
	s.atEachVersion(&kmsg.DescribeConfigsRequest{}, describeConfigs(a), documented, twice, describeConfigs(a, []string{}...),
		describeConfigs(a, "retention.ms", "retention.ms", "unknown", ""), describeConfigs(resource{topicResource, offsetsTopic}),
		describeConfigs(resource{brokerResource, ""}), describeConfigs(resource{brokerResource, "1"}))
	for _, r := range append(s.oddResources(), resource{kmsg.ConfigResourceTypeBrokerLogger, "1"}, resource{kmsg.ConfigResourceTypeGroupConfig, "g"}) {
		s.send(describeConfigs(r))
	}
}

func randomDescribeConfigs(s *scenario) {
	req := &kmsg.DescribeConfigsRequest{IncludeSynonyms: s.oneIn(2), IncludeDocumentation: s.oneIn(8)}
	req.Resources = some(s, func() kmsg.DescribeConfigsRequestResource {
		return describeConfigs(s.resource(), some(s, func() string {
			key, _ := splitSetting(s.setting())
			return key
		})...).Resources[0]
	})
	req.Resources = firstOfEach(req.Resources, func(r kmsg.DescribeConfigsRequestResource) string { return r.ResourceName })
	s.send(atAnyVersion(s, req))
}

func alterConfigs(r resource, settings ...string) *kmsg.AlterConfigsRequest {
	in := kmsg.AlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
	for _, setting := range settings {
		key, value := splitSetting(setting)
		in.Configs = append(in.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: key, Value: value})
	}
	return &kmsg.AlterConfigsRequest{Version: 2, Resources: []kmsg.AlterConfigsRequestResource{in}}
}

func alterConfigsEdges(s *scenario) {
	a, cluster := resource{topicResource, s.createTopic("a", 1, "retention.bytes=1000000")}, resource{brokerResource, ""}
	dryRun := alterConfigs(a, "retention.ms=2000000")
	dryRun.ValidateOnly = true
	for _, req := range []*kmsg.AlterConfigsRequest{
		{}, alterConfigs(a, "retention.ms=86400000"), dryRun, alterConfigs(a, "retention.ms=1", "retention.ms=2"), alterConfigs(a, "retention.ms"),
		alterConfigs(a, "retention.bytes=1", "unknown=1"), alterConfigs(a), alterConfigs(cluster, "log.retention.ms=864000000"),
		alterConfigs(cluster, "log.retention.bytes=1000000000"), alterConfigs(cluster, "log.retention.ms=x"), alterConfigs(cluster),
	} {
		s.atEachVersion(req)
		s.send(describeConfigs(a, "retention.ms", "retention.bytes"))
	}
	for _, r := range s.oddResources() {
		s.send(alterConfigs(r, "retention.ms=86400000"))
		s.send(alterConfigs(r))
	}
}

func randomAlterConfigs(s *scenario) {
	req := &kmsg.AlterConfigsRequest{ValidateOnly: s.oneIn(3)}
	req.Resources = some(s, func() kmsg.AlterConfigsRequestResource {
		return alterConfigs(s.resource(), some(s, s.setting)...).Resources[0]
	})
	// Kafka never answers a request that names a resource twice.
	req.Resources = firstOfEach(req.Resources, func(r kmsg.AlterConfigsRequestResource) string { return r.ResourceName })
	s.send(atAnyVersion(s, req))
}

// The operations of IncrementalAlterConfigs.
const (
	opSet      = kmsg.IncrementalAlterConfigOpSet
	opDelete   = kmsg.IncrementalAlterConfigOpDelete
	opAppend   = kmsg.IncrementalAlterConfigOpAppend
	opSubtract = kmsg.IncrementalAlterConfigOpSubtract
)

func changeConfigs(r resource, op kmsg.IncrementalAlterConfigOp, settings ...string) *kmsg.IncrementalAlterConfigsRequest {
	in := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
	for _, setting := range settings {
		key, value := splitSetting(setting)
		in.Configs = append(in.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: op, Value: value})
	}
	return &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{in}}
}

func incrementalAlterConfigsEdges(s *scenario) {
	const list = "leader.replication.throttled.replicas"
	a := resource{topicResource, s.createTopic("a", 1)}
	twice := changeConfigs(a, opSet, "retention.ms=1000000")
	twice.Resources = append(twice.Resources, twice.Resources...)
	for _, req := range []*kmsg.IncrementalAlterConfigsRequest{
		{}, twice, changeConfigs(a, opSet), changeConfigs(a, opSet, "retention.ms=86400000"), changeConfigs(a, opSet, "retention.ms"),
		changeConfigs(a, opSet, "retention.ms=1", "retention.ms=2"), changeConfigs(a, opDelete, "retention.ms=ignored"), changeConfigs(a, opDelete, "unknown"),
		changeConfigs(a, opAppend, "retention.ms=1"), changeConfigs(a, opAppend, "unknown=1"), changeConfigs(a, opAppend, list),
		changeConfigs(a, opAppend, list+"=0:1,1:1"), changeConfigs(a, opSubtract, list+"=0:1"), changeConfigs(a, opSubtract, list+"=1:1"),
		changeConfigs(a, opAppend, "cleanup.policy=delete"), changeConfigs(a, opAppend, "cleanup.policy=compact"),
		changeConfigs(a, opSubtract, "cleanup.policy=delete"), changeConfigs(a, 4, "retention.ms=1"),
	} {
		s.atEachVersion(req)
		s.send(describeConfigs(a, "retention.ms", "cleanup.policy", list))
	}
	for _, setting := range []string{"preallocate=TRUE", "retention.ms=+0864000000", "min.cleanable.dirty.ratio=.50", "min.cleanable.dirty.ratio=1", list + "=0:1, 1:1"} {
		key, _ := splitSetting(setting)
		s.send(changeConfigs(a, opSet, setting))
		s.send(describeConfigs(a, key))
	}
	for _, r := range s.oddResources() {
		s.send(changeConfigs(r, opSet, "retention.ms=86400000"))
		s.send(changeConfigs(r, opSet, "retention.ms=x"))
	}
	for _, setting := range []string{"log.retention.ms=864000000", "message.max.bytes=2000000", "log.retention.ms=-2", "num.io.threads=8", "unknown=1",
		"log.retention.hours=200", "num.partitions=1", "auto.create.topics.enable=true", "retention.ms=864000000",
	} {
		for _, broker := range []resource{{brokerResource, ""}, {brokerResource, "1"}} {
			req := changeConfigs(broker, opSet, setting)
			req.ValidateOnly = true
			s.send(req)
		}
	}
	for _, broker := range []resource{{brokerResource, ""}, {brokerResource, "1"}} {
		for _, op := range []kmsg.IncrementalAlterConfigOp{opSet, opDelete} {
			s.send(changeConfigs(broker, op, "message.max.bytes=2000000"))
			s.send(describeConfigs(broker, "message.max.bytes"))
			s.send(describeConfigs(a, "max.message.bytes"))
		}
	}
}

func randomIncrementalAlterConfigs(s *scenario) {
	req := &kmsg.IncrementalAlterConfigsRequest{ValidateOnly: s.oneIn(3)}
	req.Resources = some(s, func() kmsg.IncrementalAlterConfigsRequestResource {
		in := changeConfigs(s.resource(), opSet, some(s, s.setting)...).Resources[0]
		for i, config := range in.Configs {
			in.Configs[i].Op = pick(s, opSet, opSet, opSet, opSet, opDelete, opAppend)
			if config.Name != "cleanup.policy" && s.oneIn(8) { // Ebb has no empty policy
				in.Configs[i].Op = opSubtract
			}
		}
		return in
	})
	s.send(atAnyVersion(s, req))
}
