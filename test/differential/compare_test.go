package differential

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The values of a [tree] that are not those of a field.
const (
	success    = "NONE"      // a struct with no error code, or with 0
	absent     = "absent"    // an entry that only the other answer has
	noResponse = "no answer" // the root, if there was none
)

// tree is an answer in the form in which it is compared. The value of a struct is its error
// code. Each entry of a list is a child of the struct that has the list, named with its key, as
// in Topics[a]. The second with one key is Topics[a]#2.
type tree struct {
	value    string
	children map[string]*tree
}

// keyFields are the fields that tell an entry from the others in its list.
var keyFields = []string{
	"Topic", "Partition", "Group", "MemberID", "ResourceType", "ResourceName", "ResourcePatternType", "Name", "Key", "ApiKey", "FirstOffset",
	"TransactionalID", "ProducerID", "Principal", "Operation", "PermissionType", "User", "Mechanism", "Type",
}

// treeBuilder takes timestamps between since and now for append times.
type treeBuilder struct{ since time.Time }

func (b treeBuilder) ofAnswer(a answer) *tree {
	root := &tree{noResponse, map[string]*tree{}}
	if a.response != nil {
		root = b.ofStruct(reflect.ValueOf(a.response).Elem())
	}
	root.children["Closed"] = &tree{value: strconv.FormatBool(a.closed)}
	return root
}

func (b treeBuilder) ofStruct(v reflect.Value) *tree {
	t := &tree{success, map[string]*tree{}}
	for i, name := range fieldNames(v.Type()) {
		switch field := v.Field(i); name {
		case "Version", "UnknownTags":
		case "ErrorCode":
			t.value = codeName(int16(field.Int()))
		case "ErrorMessage", "Documentation":
			t.children[name] = &tree{value: map[bool]string{true: "none", false: "text"}[stringField(v, name) == ""]}
		case "RecordBatches":
			t.children[name] = &tree{value: map[bool]string{true: "null", false: "list"}[field.IsNil()]}
			b.addEntries(t, "Batches", reflect.ValueOf(decodeBatches(field.Bytes())))
		default:
			b.addField(t, name, field)
		}
	}
	return t
}

func (b treeBuilder) addField(t *tree, name string, field reflect.Value) {
	switch field = reflect.Indirect(field); {
	case field.Kind() == reflect.Struct:
		t.children[name] = b.ofStruct(field)
	case field.Kind() == reflect.Slice && field.Type().Elem().Kind() == reflect.Struct:
		if name == "AbortedTransactions" { // the one list for which null has a meaning of its own
			t.children[name] = &tree{value: map[bool]string{true: "null", false: "list"}[field.IsNil()]}
		}
		b.addEntries(t, name, field)
	case field.Kind() == reflect.Int64 && field.Int() >= b.since.UnixMilli() && field.Int() <= time.Now().UnixMilli():
		t.children[name] = &tree{value: "now"}
	case field.Kind() == reflect.Slice && field.Type().Elem().Kind() != reflect.Uint8:
		var items []string
		for _, item := range field.Seq2() {
			items = append(items, formatValue(item))
		}
		slices.Sort(items)
		t.children[name] = &tree{value: "[" + strings.Join(items, " ") + "]"}
	default:
		t.children[name] = &tree{value: formatValue(field)}
	}
}

func (b treeBuilder) addEntries(t *tree, name string, list reflect.Value) {
	var entries []reflect.Value
	for _, entry := range list.Seq2() {
		entries = append(entries, entry)
	}
	if name == "Topics" { // Kafka shuffles those of DeleteTopics, and they can share a key
		slices.SortStableFunc(entries, func(a, b reflect.Value) int { return strings.Compare(outcome(a), outcome(b)) })
	}
	for i, entry := range entries {
		key := entryKey(entry)
		if name == "ConfigSynonyms" { // their order is their precedence
			key = strconv.Itoa(i)
		}
		path := name + "[" + key + "]"
		if onlyGroupsPartitions(entry.Type()) {
			b.addEntries(t, path+".Partitions", entry.FieldByName("Partitions"))
			continue
		}
		unique := path
		for n := 2; t.children[unique] != nil; n++ {
			unique = fmt.Sprint(path, "#", n)
		}
		t.children[unique] = b.ofStruct(entry)
	}
}

// outcome tells apart the answers for one topic.
func outcome(topic reflect.Value) string {
	return formatValue(topic.FieldByName("ErrorCode")) + formatValue(topic.FieldByName("TopicID"))
}

func entryKey(entry reflect.Value) string {
	var parts []string
	for i, name := range fieldNames(entry.Type()) {
		field := reflect.Indirect(entry.Field(i))
		isKey := slices.Contains(keyFields, name) || name == "TopicID" && stringField(entry, "Topic") == "" ||
			name == "Host" && entry.FieldByName("Principal").IsValid()
		if name == "Entity" {
			for _, part := range field.Seq2() {
				parts = append(parts, entryKey(part))
			}
			slices.Sort(parts)
		} else if isKey && field.IsValid() && (field.CanInt() || !field.IsZero()) {
			parts = append(parts, strings.Trim(formatValue(field), `"`))
		}
	}
	return strings.Join(parts, " ")
}

func onlyGroupsPartitions(entry reflect.Type) bool {
	names := fieldNames(entry)
	at := slices.Index(names, "Partitions")
	return at >= 0 && entry.Field(at).Type.Elem().Kind() == reflect.Struct && !slices.Contains(names, "ErrorCode")
}

// exchange is a request and the answers to it.
type exchange struct {
	scenario    *scenario
	request     kmsg.Request
	kafkaAnswer *tree
}

// difference is one place in which two answers differ.
type difference struct {
	*exchange
	path       string // as in Topics[a].Partitions[0].Offset; empty for the whole answer
	kafka, ebb string
}

var keyInPath = regexp.MustCompile(`\[(.*?)\](#\d+)?`)

// field is the path without its keys.
func (d difference) field() string { return keyInPath.ReplaceAllString(d.path, "") }

// key returns the key in the nth brackets of the path.
func (d difference) key(n int) string { return keyInPath.FindAllStringSubmatch(d.path, -1)[n][1] }

// compare does not look into structs whose error codes differ.
func (x *exchange) compare(path string, kafka, ebb *tree) (found []difference) {
	if kafka.value != ebb.value {
		return []difference{{x, path, kafka.value, ebb.value}}
	}
	names := map[string]*tree{}
	maps.Copy(names, kafka.children)
	maps.Copy(names, ebb.children)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		k, e := kafka.child(name), ebb.child(name)
		if name == "ErrorMessage" && (kafka.value == success || k.value == "none") {
			continue
		}
		if k.value != e.value || len(k.children)+len(e.children) > 0 {
			found = append(found, x.compare(strings.TrimPrefix(path+"."+name, "."), k, e)...)
		}
	}
	return found
}

func (t *tree) child(name string) *tree {
	if child := t.children[name]; child != nil {
		return child
	}
	return &tree{value: absent}
}

func codeName(code int16) string {
	if code == 0 {
		return success
	}
	if known := kerr.TypedErrorForCode(code); known.Code == code {
		return known.Message
	}
	return fmt.Sprint("error ", code)
}

// format prints a request or a response on one line, without the fields that are zero.
func format[Message interface{ Key() int16 }](message Message) string {
	return kmsg.NameForKey(message.Key()) + formatValue(reflect.ValueOf(message))
}

func formatValue(v reflect.Value) string {
	var parts []string
	switch v = reflect.Indirect(v); {
	case !v.IsValid():
		return "null"
	case v.Kind() == reflect.String:
		return abbreviate(v.String())
	case v.Kind() == reflect.Array:
		return fmt.Sprintf("%.4x", v.Interface())
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return abbreviate(string(v.Bytes()))
	case v.Kind() == reflect.Slice:
		for _, item := range v.Seq2() {
			parts = append(parts, formatValue(item))
		}
		return "[" + strings.Join(parts, " ") + "]"
	case v.Kind() != reflect.Struct:
		return fmt.Sprint(v.Interface())
	}
	for i, name := range fieldNames(v.Type()) {
		switch field := v.Field(i); {
		case field.IsZero() || name == "UnknownTags":
		case name == "ErrorCode":
			parts = append(parts, codeName(int16(field.Int())))
		case name == "Records" || name == "RecordBatches":
			parts = append(parts, fmt.Sprintf("%s:%d bytes%s", name, field.Len(), formatValue(reflect.ValueOf(decodeBatches(field.Bytes())))))
		default:
			parts = append(parts, name+":"+formatValue(field))
		}
	}
	return "{" + strings.Join(parts, " ") + "}"
}

// abbreviate keeps different texts different.
func abbreviate(text string) string {
	const most = 200
	if len(text) > most {
		text = fmt.Sprintf("%s... (%d bytes, %.4x)", text[:most/2], len(text), sha256.Sum256([]byte(text)))
	}
	return strconv.Quote(text)
}

// namesByType caches what is slow to ask of reflect.
var namesByType sync.Map

func fieldNames(t reflect.Type) []string {
	if names, ok := namesByType.Load(t); ok {
		return names.([]string)
	}
	var names []string
	for field := range t.Fields() {
		names = append(names, field.Name)
	}
	namesByType.Store(t, names)
	return names
}
