// Package settings defines the topic and cluster settings: their names, the
// values that they accept, and how a topic inherits them.
package settings

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// NoLimit is the value of a retention limit that is off.
const NoLimit = -1

// MaxPartitions is the most partitions that one topic can have.
const MaxPartitions = 100_000

// EraseMsKey is the key of [Values.EraseMs], and DefaultEraseMs its default: a day.
const (
	EraseMsKey     = "retention.erase.ms"
	DefaultEraseMs = 86_400_000
)

// UndoMsKey is the key of [Values.UndoMs].
const UndoMsKey = "retention.undo.ms"

// Values are the effective settings of one topic, or of the cluster.
type Values struct {
	RetentionMs     int64 // from append time, or NoLimit
	RetentionBytes  int64 // per partition, or NoLimit
	EraseMs         int64 // from when bytes become unreadable, or NoLimit
	UndoMs          int64 // from a trim or the topic's deletion
	MaxMessageBytes int   // per batch
	LogAppendTime   bool
	Consumed        Consumed
	Compaction      Compaction
	// CompactOnly says that cleanup.policy lacks delete. The limits above are then off, whatever is set.
	CompactOnly bool
	Dedupe      Dedupe
	Delay       bool // whether delay headers are honoured

	AutoCreateTopics bool
	Partitions       int // of a topic created without a count
	MaxTransactionMs int64
}

// Consumed says whether a topic is trimmed up to what its groups have read.
type Consumed struct {
	Enable    bool
	KeepBytes int64  // per partition, behind the slowest group
	groups    string // a list, kept as text so that settings can be compared
}

// Groups names the groups that count. If it is empty, all count that have an
// offset on the topic.
func (c Consumed) Groups() []string { return splitList(c.groups) }

// Compaction says whether and when a topic loses the records that have a later one with their
// key. It is part of a stored format.
type Compaction struct {
	Enable      bool    `json:"enable"`
	TombstoneMs int64   `json:"tombstone_ms"` // delete.retention.ms
	MinLagMs    int64   `json:"min_lag_ms"`
	MaxLagMs    int64   `json:"max_lag_ms"`
	DirtyRatio  float64 `json:"dirty_ratio"`
}

// Dedupe says whether a topic drops records whose id it has seen.
type Dedupe struct {
	Enable      bool
	RequireID   bool
	Header      string
	RetentionMs int64 // or NoLimit
}

// Source is a place where a value can be set.
type Source int

// The sources, from the highest precedence to the lowest.
const (
	Topic Source = iota
	Prefix
	Cluster
	Default
)

func (s Source) String() string {
	return [...]string{"topic", "prefix", "cluster", "default"}[s]
}

// Layers is a snapshot of all the policies that apply to one topic. A policy is the
// settings of one topic, one prefix or the cluster.
type Layers struct {
	Topic    map[string]string
	Prefixes []PrefixLayer // those that match the topic's name, longest first
	Cluster  map[string]string
}

// PrefixLayer is the policy of the topics whose names begin with Prefix.
type PrefixLayer struct {
	Prefix string
	Values map[string]string
}

// Entry describes the effective value of one key.
type Entry struct {
	Key    string
	Value  string
	Source Source
	Type   Type
	Doc    string
	Inert  bool     // whether the key has no effect
	Chain  []Origin // each place that sets the key, the winner first
}

// Origin is one place that sets a key.
type Origin struct {
	Source Source
	Prefix string // for the source Prefix
	Key    string // the key's name at that place
	Value  string // as it was given
}

// Values resolves every key that has an effect.
func (l Layers) Values() Values {
	var values Values
	for _, k := range keys {
		if k.assign != nil {
			k.assign(&values, effective(l.chain(k)))
		}
	}
	if values.CompactOnly {
		values.RetentionMs, values.RetentionBytes, values.Consumed.Enable = NoLimit, NoLimit, false
	}
	return values
}

// DescribeTopic lists the topic keys, by name.
func (l Layers) DescribeTopic() []Entry {
	var entries []Entry
	for _, k := range keys {
		if k.topic != "" {
			entries = append(entries, k.describe(k.topic, l.chain(k)))
		}
	}
	return sortedByKey(entries)
}

// DescribeCluster lists the cluster keys, by name. log.retention.minutes and
// log.retention.hours are listed only if they are set.
func (l Layers) DescribeCluster() []Entry {
	var entries []Entry
	for _, k := range keys {
		if k.cluster == "" {
			continue
		}
		chain := Layers{Cluster: l.Cluster}.chain(k)
		entries = append(entries, k.describe(k.cluster, chain))
	}
	for _, c := range coarseRetention {
		if value, ok := l.Cluster[c.cluster]; ok {
			origin := Origin{Source: Cluster, Key: c.cluster, Value: value}
			entries = append(entries, Entry{
				Key: c.cluster, Value: value, Source: Cluster, Type: c.accepts.typ, Doc: c.doc, Chain: []Origin{origin},
			})
		}
	}
	return sortedByKey(entries)
}

func (k key) describe(name string, chain []Origin) Entry {
	return Entry{Key: name, Value: effective(chain), Source: chain[0].Source, Type: k.accepts.typ, Doc: k.doc, Inert: k.inert, Chain: chain}
}

func sortedByKey(entries []Entry) []Entry {
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries
}

// chain lists the places that set k. It ends with the default.
func (l Layers) chain(k key) []Origin {
	var chain []Origin
	add := func(from map[string]string, origin Origin) {
		if value, ok := from[origin.Key]; ok {
			origin.Value = value
			chain = append(chain, origin)
		}
	}
	add(l.Topic, Origin{Source: Topic, Key: k.topic})
	for _, p := range l.Prefixes {
		add(p.Values, Origin{Source: Prefix, Prefix: p.Prefix, Key: k.topic})
	}
	add(l.Cluster, Origin{Source: Cluster, Key: k.cluster})
	if k.topic == retentionMs {
		for _, c := range coarseRetention {
			add(l.Cluster, Origin{Source: Cluster, Key: c.cluster})
		}
	}
	return append(chain, Origin{Source: Default, Key: cmp.Or(k.cluster, k.topic), Value: k.defaultValue})
}

// effective gives the winning value of a chain, in the unit of its key.
func effective(chain []Origin) string {
	winner := chain[0]
	for _, c := range coarseRetention {
		if n := parseChecked(winner.Value); winner.Key == c.cluster && n != NoLimit {
			return strconv.FormatInt(n*int64(c.unit/time.Millisecond), 10)
		}
	}
	return winner.Value
}
