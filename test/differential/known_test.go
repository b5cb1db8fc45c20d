package differential

import (
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// knownDifference is one item of "Differences from Kafka" in docs/compatibility.md.
type knownDifference struct {
	page   string // words that only this item has
	reason string // why Ebb does not do as Kafka does
	// shows are the differences in answers that it excuses. If it has none, unseen says why.
	shows  []excuse
	unseen string
}

// excuse is one way in which a known difference shows.
type excuse struct {
	apis apis
	// field is that of [difference.field], and kafka and ebb are its values. | separates alternatives.
	field, kafka, ebb string
	when              condition
	// diverges says that the brokers' states differ from then on, which ends a random sequence.
	diverges bool
}

type (
	apis      = []kmsg.Key
	condition = func(difference) bool
)

// anyValue stands for a size, a path or the like. It never stands for an error code.
const anyValue = "*"

var structValue = regexp.MustCompile(`^([A-Z_]+|error .*|absent|no answer)$`)

func (e *excuse) covers(d difference, field string) bool {
	allows := func(values, value string) bool {
		return values == anyValue && !structValue.MatchString(value) || slices.Contains(strings.Split(values, "|"), value)
	}
	return slices.Contains(e.apis, kmsg.Key(d.request.Key())) && allows(e.field, field) &&
		allows(e.kafka, d.kafka) && allows(e.ebb, d.ebb) && (e.when == nil || e.when(d))
}

func knownDifferences() []knownDifference {
	return slices.Concat(unsupportedFeatures(), requestDifferences(), recordDifferences(), topicDifferences(), settingDifferences(), groupDifferences(),
		transactionDifferences(), accessDifferences())
}

// requestIs makes a condition on the request.
func requestIs[Request kmsg.Request](holds func(Request) bool) condition {
	return func(d difference) bool {
		req, ok := d.request.(Request)
		return ok && holds(req)
	}
}

func allOf(conditions ...condition) condition {
	return func(d difference) bool {
		return !slices.ContainsFunc(conditions, func(holds condition) bool { return !holds(d) })
	}
}

func versionBelow(version int16) condition {
	return func(d difference) bool { return d.request.GetVersion() < version }
}

// keyIs holds if the key in the nth brackets of the path is one of keys.
func keyIs(n int, keys ...string) condition {
	return func(d difference) bool { return slices.Contains(keys, d.key(n)) }
}

var repeatInPath = regexp.MustCompile(`\]#\d+$`)

func isRepeat(d difference) bool { return repeatInPath.MatchString(d.path) }

// entryIs holds if it does for any entry of the request, at any depth, that has the type Entry.
func entryIs[Entry any](holds func(Entry) bool) condition {
	return func(d difference) (found bool) {
		eachField(reflect.ValueOf(d.request), func(_ reflect.Value, _ string, field reflect.Value) {
			if entries, ok := reflect.TypeAssert[[]Entry](field); ok {
				found = found || slices.ContainsFunc(entries, holds)
			}
		})
		return found
	}
}

// names holds if the request has one of the settings: a key, or key=value.
func names(settings ...string) condition {
	return func(d difference) (found bool) {
		eachField(reflect.ValueOf(d.request), func(owner reflect.Value, name string, _ reflect.Value) {
			if name == "Value" {
				key := stringField(owner, "Name")
				found = found || slices.Contains(settings, key) || slices.Contains(settings, key+"="+stringField(owner, "Value"))
			}
		})
		return found
	}
}

// partition returns the topic and the partition in the path, and what is known of the topic.
func (d difference) partition() (name string, topic *topicState, partition int32) {
	keys := keyInPath.FindAllStringSubmatch(d.path, -1)
	for i, key := range keys[:len(keys)-1] {
		for name, topic := range d.scenario.topics {
			if key[1] == name || key[1] == formatValue(reflect.ValueOf(topic.id)) {
				index, _ := strconv.Atoi(keys[i+1][1])
				return name, topic, int32(index)
			}
		}
	}
	return "", &topicState{}, -1
}

// recordsAre makes a condition on the records that a produce has for the partition in the path.
func recordsAre(holds func(records []byte) bool) condition {
	return func(d difference) bool {
		name, topic, partition := d.partition()
		for _, t := range d.request.(*kmsg.ProduceRequest).Topics {
			for _, p := range t.Partitions {
				if (t.Topic == name || t.TopicID == topic.id) && p.Partition == partition && holds(p.Records) {
					return true
				}
			}
		}
		return false
	}
}

// batchIs is [recordsAre] for the first batch, if that is whole.
func batchIs(holds func(batchSummary) bool) condition {
	return recordsAre(func(records []byte) bool {
		batches := decodeBatches(records)
		return len(batches) > 0 && holds(batches[0])
	})
}

// isNamed holds for the topic or the group that an edge case has made under that name.
func isNamed(name string) condition {
	return func(d difference) bool { return d.scenario.seed == nil && d.key(0) == d.scenario.prefix+name }
}

// kafkaBeside returns what Kafka has in another field of the partition in which d is.
func (d difference) kafkaBeside(field string) string {
	return d.kafkaAnswer.child(d.path[:strings.LastIndex(d.path, ".")]).child(field).value
}
