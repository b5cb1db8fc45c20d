package differential

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The aliases of what each broker has only one of.
const (
	clusterAlias = "the-cluster"
	portAlias    = 9092 // and the next for the listener with SASL
)

// aliases gives the ids that one broker makes up names that depend only on the order in which
// they appear. Generators see and send only aliases. A value that is no alias is sent as it is.
type aliases[ID comparable] struct {
	byID, byAlias map[ID]ID
	issued        map[string]int // by subject
	name          func(subject string, n int) ID
}

func newAliases[ID comparable](name func(string, int) ID, reserved ...ID) *aliases[ID] {
	a := &aliases[ID]{map[ID]ID{}, map[ID]ID{}, map[string]int{}, name}
	for _, id := range reserved {
		a.id(id)
	}
	return a
}

func (a *aliases[ID]) id(alias ID) ID {
	if _, known := a.byAlias[alias]; !known {
		a.byAlias[alias], a.byID[alias] = alias, alias
	}
	return a.byAlias[alias]
}

func (a *aliases[ID]) alias(subject string, id ID) ID {
	if _, known := a.byID[id]; !known {
		a.issued[subject]++
		alias := a.name(subject, a.issued[subject])
		a.byID[id], a.byAlias[alias] = alias, id
	}
	return a.byID[id]
}

// translator converts between aliases and the ids of one broker.
type translator struct {
	server    server
	topics    *aliases[[16]byte]
	members   *aliases[string]
	producers *aliases[int64]
	sessions  *aliases[int32]
}

func newTranslator(s server) translator {
	return translator{
		server: s,
		topics: newAliases(func(topic string, n int) [16]byte {
			sum := sha256.Sum256(fmt.Append(nil, topic, n))
			return [16]byte(sum[:])
		}, [16]byte{}, [16]byte{1}),
		members:   newAliases(func(_ string, n int) string { return fmt.Sprint("member-", n) }, ""),
		producers: newAliases(func(_ string, n int) int64 { return 1e9 + int64(n) }, -1),
		sessions:  newAliases(func(_ string, n int) int32 { return int32(n) }, 0),
	}
}

// toIDs rewrites a request for the broker.
func (tr translator) toIDs(req kmsg.Request) {
	eachField(reflect.ValueOf(req), func(_ reflect.Value, name string, field reflect.Value) {
		switch name {
		case "TopicID":
			update(field, tr.topics.id)
		case "MemberID":
			update(field, tr.members.id)
		case "ProducerID":
			update(field, tr.producers.id)
		case "ProducerIDFilters":
			for _, id := range field.Seq2() {
				update(id, tr.producers.id)
			}
		case "SessionID":
			update(field, tr.sessions.id)
		case "ClusterID":
			update(field, func(id string) string { return strings.ReplaceAll(id, clusterAlias, tr.server.clusterID) })
		case "Records":
			replaceProducerIDs(field.Bytes(), tr.producers.id)
		}
	})
}

// toAliases rewrites the broker's response.
func (tr translator) toAliases(resp kmsg.Response) {
	producer := func(id int64) int64 { return tr.producers.alias("", id) }
	eachField(reflect.ValueOf(resp), func(owner reflect.Value, name string, field reflect.Value) {
		switch name {
		case "TopicID":
			update(field, func(id [16]byte) [16]byte { return tr.topics.alias(stringField(owner, "Topic"), id) })
		case "MemberID", "LeaderID":
			update(field, func(id string) string { return tr.members.alias("", id) })
		case "ProducerID":
			update(field, producer)
		case "SessionID":
			update(field, func(id int32) int32 { return tr.sessions.alias("", id) })
		case "ClusterID":
			update(field, func(id string) string { return strings.ReplaceAll(id, tr.server.clusterID, clusterAlias) })
		case "Port":
			if listener := slices.IndexFunc([]string{tr.server.addr, tr.server.saslAddr}, func(addr string) bool {
				return strings.HasSuffix(addr, fmt.Sprint(":", field.Int()))
			}); listener >= 0 {
				field.SetInt(portAlias + int64(listener))
			}
		case "RecordBatches":
			replaceProducerIDs(field.Bytes(), producer)
		}
	})
}

// maskTopicIDs makes the ids of topics that were not created all the same.
func maskTopicIDs(resp kmsg.Response) {
	eachField(reflect.ValueOf(resp), func(_ reflect.Value, name string, field reflect.Value) {
		if name == "TopicID" && !field.IsZero() {
			field.Set(reflect.ValueOf([16]byte{1}))
		}
	})
}

// replaceProducerIDs leaves a wrong CRC wrong.
func replaceProducerIDs(records []byte, replace func(int64) int64) {
	for _, batch := range wholeBatches(records) {
		wrongBits := binary.BigEndian.Uint32(batch[crcAt:]) ^ checksum(batch)
		binary.BigEndian.PutUint64(batch[producerIDAt:], uint64(replace(int64(binary.BigEndian.Uint64(batch[producerIDAt:])))))
		binary.BigEndian.PutUint32(batch[crcAt:], checksum(batch)^wrongBits)
	}
}

// dropOthers removes the topics, groups and transactions of other scenarios from a list of all.
func dropOthers(resp kmsg.Response, prefix string) {
	eachField(reflect.ValueOf(resp), func(_ reflect.Value, _ string, list reflect.Value) {
		if list.Kind() != reflect.Slice || list.Type().Elem().Kind() != reflect.Struct || list.Len() == 0 {
			return
		}
		kept := reflect.Zero(list.Type())
		for _, entry := range list.Seq2() {
			name := stringField(entry, "Topic") + stringField(entry, "Group") + stringField(entry, "TransactionalID")
			if !slices.ContainsFunc([]string{"Topic", "Group", "TransactionalID"}, func(f string) bool { return entry.FieldByName(f).IsValid() }) ||
				strings.HasPrefix(name, prefix) || name == offsetsTopic {
				kept = reflect.Append(kept, entry)
			}
		}
		list.Set(kept)
	})
}

// eachField visits the fields of all structs in a message, each before those within it.
func eachField(v reflect.Value, visit func(owner reflect.Value, name string, field reflect.Value)) {
	switch v = reflect.Indirect(v); {
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		for i := range v.Len() {
			eachField(v.Index(i), visit)
		}
	case v.Kind() == reflect.Struct:
		for i, name := range fieldNames(v.Type()) {
			if name != "UnknownTags" {
				visit(v, name, v.Field(i))
				eachField(v.Field(i), visit)
			}
		}
	}
}

// update replaces the value of a field of the type T or *T. It leaves any other alone.
func update[T comparable](field reflect.Value, replace func(T) T) {
	if field = reflect.Indirect(field); field.IsValid() {
		if value, ok := reflect.TypeAssert[*T](field.Addr()); ok {
			*value = replace(*value)
		}
	}
}

// stringField is empty if the struct has no such field, or it is null.
func stringField(owner reflect.Value, name string) string {
	if field := reflect.Indirect(owner.FieldByName(name)); field.Kind() == reflect.String {
		return field.String()
	}
	return ""
}

func validatesOnly(req kmsg.Request) bool {
	field := reflect.ValueOf(req).Elem().FieldByName("ValidateOnly")
	return field.IsValid() && field.Bool()
}

func anyEntrySucceeded(resp kmsg.Response) (found bool) {
	eachField(reflect.ValueOf(resp), func(owner reflect.Value, name string, field reflect.Value) {
		found = found || name == "ErrorCode" && field.Int() == 0 && owner.Type() != reflect.TypeOf(resp).Elem()
	})
	return found
}
