package settings

import (
	"math"
	"slices"
	"strconv"
	"time"
)

// key is one setting.
type key struct {
	topic        string // its name on a topic or a prefix; empty if only the cluster has it
	cluster      string // its name on the cluster; empty if Kafka has none
	defaultValue string
	accepts      domain
	needsLevel2  func(value string) bool // nil if a cluster at any format level takes any value
	doc          string
	assign       func(into *Values, checked string) // nil if [Values] has no field for it
	inert        bool                               // a Kafka setting that is checked, stored and read back, but has no effect
}

const (
	retentionMs = "retention.ms"
	forever     = "9223372036854775807"
)

var keys = []key{
	{
		topic: retentionMs, cluster: "log.retention.ms", defaultValue: "604800000", accepts: longs(NoLimit),
		doc:    "Milliseconds to keep a record, counted from its append. -1 is no limit.",
		assign: func(v *Values, s string) { v.RetentionMs = parseChecked(s) },
	},
	{
		topic: "retention.bytes", cluster: "log.retention.bytes", defaultValue: "-1", accepts: longs(NoLimit),
		doc:    "Size to which each partition is trimmed, and never below. -1 is no limit.",
		assign: func(v *Values, s string) { v.RetentionBytes = parseChecked(s) },
	},
	{
		topic: EraseMsKey, cluster: EraseMsKey, defaultValue: strconv.Itoa(DefaultEraseMs), accepts: eraseTimes(),
		needsLevel2: func(string) bool { return true },
		doc:         "Milliseconds within which bytes that can't be read any more leave the object store. -1 is no deadline.",
		assign:      func(v *Values, s string) { v.EraseMs = parseChecked(s) },
	},
	{
		topic: UndoMsKey, cluster: UndoMsKey, defaultValue: "0", accepts: undoTimes(),
		needsLevel2: func(string) bool { return true },
		doc:         "Milliseconds, up to 30 days, for which trimmed records and a deleted topic can be brought back. A shorter time holds only once the old one has passed.",
		assign:      func(v *Values, s string) { v.UndoMs = parseChecked(s) },
	},
	{
		topic: "cleanup.policy", cluster: "log.cleanup.policy", defaultValue: "delete", accepts: cleanupPolicies(),
		needsLevel2: compacts,
		doc:         "delete applies the retention limits, compact keeps the last record of each key, and compact,delete does both.",
		assign: func(v *Values, s string) {
			v.Compaction.Enable, v.CompactOnly = compacts(s), !slices.Contains(splitList(s), "delete")
		},
	},
	{
		topic: "delete.retention.ms", cluster: "log.cleaner.delete.retention.ms", defaultValue: "86400000", accepts: longs(0),
		doc:    "Milliseconds for which a tombstone stays after compaction has removed its key's values.",
		assign: func(v *Values, s string) { v.Compaction.TombstoneMs = parseChecked(s) },
	},
	{
		topic: "min.compaction.lag.ms", cluster: "log.cleaner.min.compaction.lag.ms", defaultValue: "0", accepts: longs(0),
		doc:    "Milliseconds from its append during which compaction leaves a record alone.",
		assign: func(v *Values, s string) { v.Compaction.MinLagMs = parseChecked(s) },
	},
	{
		topic: "max.compaction.lag.ms", cluster: "log.cleaner.max.compaction.lag.ms", defaultValue: forever, accepts: longs(1),
		doc:    "Milliseconds from a record's append after which its partition is compacted, whatever the dirty ratio.",
		assign: func(v *Values, s string) { v.Compaction.MaxLagMs = parseChecked(s) },
	},
	{
		topic: "min.cleanable.dirty.ratio", cluster: "log.cleaner.min.cleanable.ratio", defaultValue: "0.5", accepts: ratios(),
		doc:    "Share of a partition's bytes that must be new since its last compaction for the next to begin.",
		assign: func(v *Values, s string) { v.Compaction.DirtyRatio, _ = strconv.ParseFloat(s, 64) },
	},
	{
		topic: "max.message.bytes", cluster: "message.max.bytes", defaultValue: "1048588", accepts: ints(0, math.MaxInt32),
		doc:    "Largest record batch, as it is sent.",
		assign: func(v *Values, s string) { v.MaxMessageBytes = int(parseChecked(s)) },
	},
	{
		topic: "message.timestamp.type", cluster: "log.message.timestamp.type", defaultValue: "CreateTime",
		accepts: oneOf("CreateTime", "LogAppendTime"),
		doc:     "Whether consumers see the producer's timestamp or the append time.",
		assign:  func(v *Values, s string) { v.LogAppendTime = s == "LogAppendTime" },
	},
	{
		topic: "retention.consumed.enable", cluster: "retention.consumed.enable", defaultValue: "false", accepts: booleans(),
		doc:    "Whether to trim also what every group has read.",
		assign: func(v *Values, s string) { v.Consumed.Enable = isTrue(s) },
	},
	{
		topic: "retention.consumed.groups", cluster: "retention.consumed.groups", defaultValue: "", accepts: lists(),
		doc:    "The groups that count. If empty, every group with an offset on the topic.",
		assign: func(v *Values, s string) { v.Consumed.groups = s },
	},
	{
		topic: "retention.consumed.keep.bytes", cluster: "retention.consumed.keep.bytes", defaultValue: "0", accepts: longs(0),
		doc:    "Read bytes that each partition keeps behind its slowest group.",
		assign: func(v *Values, s string) { v.Consumed.KeepBytes = parseChecked(s) },
	},
	{
		topic: "dedupe.enable", cluster: "dedupe.enable", defaultValue: "false", accepts: booleans(),
		doc:    "Whether to drop a record whose id the topic has seen.",
		assign: func(v *Values, s string) { v.Dedupe.Enable = isTrue(s) },
	},
	{
		topic: "dedupe.require.id", cluster: "dedupe.require.id", defaultValue: "false", accepts: booleans(),
		doc:    "Whether dedupe refuses a record without an id.",
		assign: func(v *Values, s string) { v.Dedupe.RequireID = isTrue(s) },
	},
	{
		topic: "dedupe.id.header", cluster: "dedupe.id.header", defaultValue: "x-dedupe-id", accepts: names(),
		doc:    "The header that holds a record's id.",
		assign: func(v *Values, s string) { v.Dedupe.Header = s },
	},
	{
		topic: "dedupe.retention", cluster: "dedupe.retention", defaultValue: "0", accepts: dedupeRetentions(),
		doc:    "How long an id is remembered, such as 24h. 0 is for ever.",
		assign: func(v *Values, s string) { v.Dedupe.RetentionMs, _ = dedupeRetention(s) },
	},
	{
		topic: "delay.enable", cluster: "delay.enable", defaultValue: "false", accepts: booleans(),
		doc:    "Whether the headers x-delay and x-deliver-at are honoured.",
		assign: func(v *Values, s string) { v.Delay = isTrue(s) },
	},
	{
		cluster: "auto.create.topics.enable", defaultValue: "true", accepts: booleans(),
		doc:    "Whether a topic is created when a client asks for it.",
		assign: func(v *Values, s string) { v.AutoCreateTopics = isTrue(s) },
	},
	{
		cluster: "num.partitions", defaultValue: "1", accepts: ints(1, MaxPartitions),
		doc:    "Partitions of a topic that is created without a count.",
		assign: func(v *Values, s string) { v.Partitions = int(parseChecked(s)) },
	},
	{
		cluster: "transaction.max.timeout.ms", defaultValue: "900000", accepts: ints(1, math.MaxInt32),
		needsLevel2: func(string) bool { return true },
		doc:         "The longest transaction.timeout.ms that a producer may start with.",
		assign:      func(v *Values, s string) { v.MaxTransactionMs = parseChecked(s) },
	},

	inert("", "default.replication.factor", "1", ints(1, math.MaxInt16)),
	// kafka-reassign-partitions sets these three, and always unsets them.
	inert("", "follower.replication.throttled.rate", forever, longs(0)),
	inert("", "leader.replication.throttled.rate", forever, longs(0)),
	inert("", "replica.alter.log.dirs.io.max.bytes.per.second", forever, longs(0)),
	inert("compression.gzip.level", "compression.gzip.level", "-1", ints(-1, 9)),
	inert("compression.lz4.level", "compression.lz4.level", "9", ints(1, 17)),
	inert("compression.type", "compression.type", "producer", oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd")),
	inert("compression.zstd.level", "compression.zstd.level", "3", ints(-131072, 22)),
	inert("errors.deadletterqueue.group.enable", "", "false", booleans()),
	inert("file.delete.delay.ms", "log.segment.delete.delay.ms", "60000", longs(0)),
	inert("flush.messages", "log.flush.interval.messages", forever, longs(1)),
	inert("flush.ms", "log.flush.interval.ms", forever, longs(0)),
	inert("follower.replication.throttled.replicas", "", "", lists()),
	inert("index.interval.bytes", "log.index.interval.bytes", "4096", ints(0, math.MaxInt32)),
	inert("leader.replication.throttled.replicas", "", "", lists()),
	inert("local.retention.bytes", "log.local.retention.bytes", "-2", longs(-2)),
	inert("local.retention.ms", "log.local.retention.ms", "-2", longs(-2)),
	inert("max.decompressed.message.bytes", "max.decompressed.message.bytes", "2147483639", ints(1, 2147483639)),
	inert("message.downconversion.enable", "log.message.downconversion.enable", "true", booleans()),
	inert("message.format.version", "log.message.format.version", "3.0-IV1", texts()),
	inert("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", forever, longs(0)),
	inert("message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", forever, longs(0)),
	inert("message.timestamp.difference.max.ms", "log.message.timestamp.difference.max.ms", forever, longs(0)),
	inert("min.insync.replicas", "min.insync.replicas", "1", ints(1, math.MaxInt32)),
	inert("preallocate", "log.preallocate", "false", booleans()),
	inert("remote.copy.lag.bytes", "log.remote.copy.lag.bytes", "-1", longs(-1)),
	inert("remote.copy.lag.ms", "log.remote.copy.lag.ms", "0", longs(-1)),
	inert("remote.log.copy.disable", "", "false", booleans()),
	inert("remote.log.delete.on.disable", "", "false", booleans()),
	inert("remote.storage.enable", "", "false", booleans()),
	inert("segment.bytes", "log.segment.bytes", "1073741824", ints(14, math.MaxInt32)),
	inert("segment.index.bytes", "log.index.size.max.bytes", "10485760", ints(4, math.MaxInt32)),
	inert("segment.jitter.ms", "log.roll.jitter.ms", "0", longs(0)),
	inert("segment.ms", "log.roll.ms", "604800000", longs(1)),
	inert("unclean.leader.election.enable", "unclean.leader.election.enable", "false", booleans()),
}

// IsOfCompaction reports whether a topic's key is one of those that say when it is compacted.
func IsOfCompaction(key string) bool {
	return slices.Contains([]string{"cleanup.policy", "delete.retention.ms", "min.compaction.lag.ms", "max.compaction.lag.ms", "min.cleanable.dirty.ratio"}, key)
}

func inert(topic, cluster, defaultValue string, accepts domain) key {
	return key{topic: topic, cluster: cluster, defaultValue: defaultValue, accepts: accepts, inert: true, doc: "Stored, but has no effect in Ebb."}
}

// coarseRetention lists Kafka's alternatives to log.retention.ms in coarser units, in
// order of precedence.
var coarseRetention = []struct {
	key
	unit time.Duration
}{
	{key{cluster: "log.retention.minutes", accepts: ints(NoLimit, math.MaxInt32), doc: "Used while log.retention.ms is not set."}, time.Minute},
	{key{cluster: "log.retention.hours", accepts: ints(NoLimit, math.MaxInt32), doc: "Used while no finer retention time is set."}, time.Hour},
}
