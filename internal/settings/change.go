package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ErrInvalid is wrapped by every error about a key or a value.
var ErrInvalid = errors.New("invalid setting")

const maxValueBytes = 8 << 10

// Op is what a [Change] does to its key.
type Op int

// The operations, with the numbers of IncrementalAlterConfigs (KIP-339).
const (
	Set      Op = iota
	Delete      // inherit the value again
	Append      // add items to a list
	Subtract    // remove items from a list
)

// Change is one edit of a policy.
type Change struct {
	Key   string
	Op    Op
	Value string
}

// Apply returns a copy of policy, which belongs to a topic, a prefix or the
// cluster, with all changes made. It refuses them all if one is bad.
//
// The cluster also takes a key under its topic name, and stores it under the
// name that Kafka gives it on a broker.
func Apply(at Source, policy map[string]string, changes []Change) (map[string]string, error) {
	next := make(map[string]string, len(policy)+len(changes))
	maps.Copy(next, policy)
	for _, change := range changes {
		k, name, err := lookup(at, change.Key)
		if err != nil {
			return nil, err
		}
		if change.Op == Delete {
			delete(next, name)
			continue
		}
		current, ok := next[name]
		if !ok {
			current = k.defaultValue
		}
		if next[name], err = k.edit(current, change); err != nil {
			return nil, fmt.Errorf("%w: %s: %w", ErrInvalid, change.Key, err)
		}
	}
	if err := checkLags(at, next); err != nil && checkLags(at, policy) == nil { // release 1 has stored any pair
		return nil, err
	}
	return next, nil
}

// checkLags refuses a policy whose own compaction lags contradict each other.
func checkLags(at Source, policy map[string]string) error {
	least, _ := Name(at, "min.compaction.lag.ms")
	most, _ := Name(at, "max.compaction.lag.ms")
	if policy[most] != "" && parseChecked(policy[least]) > parseChecked(policy[most]) {
		return fmt.Errorf("%w: %s is %s, which is above %s, %s", ErrInvalid, least, policy[least], most, policy[most])
	}
	return nil
}

// NewTopicPolicy checks the settings that a topic is created with, and returns them as they are stored.
func NewTopicPolicy(values map[string]string) (map[string]string, error) {
	var changes []Change
	for _, key := range slices.Sorted(maps.Keys(values)) {
		changes = append(changes, Change{Key: key, Value: values[key]})
	}
	return Apply(Topic, nil, changes)
}

// EditsList reports whether the change depends on the value that its key has.
func (c Change) EditsList() bool { return c.Op == Append || c.Op == Subtract }

// StartFromInherited prepends, for each list that changes append to or subtract from, a
// Set of its effective value. Without that, an item that is appended to an inherited list
// would replace it.
func (l Layers) StartFromInherited(changes []Change) []Change {
	var first []Change
	for _, change := range changes {
		if k, _, err := lookup(Topic, change.Key); err == nil && change.EditsList() && k.accepts.typ == List {
			first = append(first, Change{Key: change.Key, Value: effective(l.chain(k))})
		}
	}
	return append(first, changes...)
}

// Name returns the name under which a key is stored and described at a source.
// It refuses a key that can't be set there.
func Name(at Source, key string) (string, error) {
	_, name, err := lookup(at, key)
	return name, err
}

// lookup finds a key, and the name under which a policy at the source stores it.
func lookup(at Source, name string) (key, string, error) {
	for _, k := range keys {
		switch {
		case name == "" || name != k.topic && name != k.cluster:
		case at == Cluster && k.cluster != "":
			return k, k.cluster, nil
		case at == Cluster:
			return key{}, "", fmt.Errorf("%w: %s can be set only on a topic or a prefix", ErrInvalid, name)
		case name == k.topic:
			return k, name, nil
		case k.topic == "":
			return key{}, "", fmt.Errorf("%w: %s can be set only on the cluster", ErrInvalid, name)
		default:
			return key{}, "", fmt.Errorf("%w: %s is the cluster's name for %s; use that on a %s", ErrInvalid, name, k.topic, at)
		}
	}
	for _, c := range coarseRetention {
		if at == Cluster && name == c.cluster {
			return c.key, name, nil
		}
	}
	return key{}, "", fmt.Errorf("%w: unknown key %.100q", ErrInvalid, name)
}

func (k key) edit(current string, change Change) (string, error) {
	value := strings.TrimSpace(change.Value)
	switch {
	case change.Op == Set:
	case change.Op != Append && change.Op != Subtract:
		return "", fmt.Errorf("unknown operation %d", change.Op)
	case k.accepts.typ != List:
		return "", errors.New("only a list can be appended to or subtracted from")
	case len(value) > maxValueBytes: // refused below, before the cost of splitting it
	case change.Op == Append:
		value = strings.Join(splitList(current+","+value), ",")
	default:
		removed := splitList(value)
		value = strings.Join(slices.DeleteFunc(splitList(current), func(s string) bool { return slices.Contains(removed, s) }), ",")
	}

	if k.accepts.canonical != nil {
		value = k.accepts.canonical(value)
	}
	switch {
	case len(value) > maxValueBytes:
		return "", fmt.Errorf("the value has %d bytes, want at most %d", len(value), maxValueBytes)
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return "", fmt.Errorf("got %.100q, want UTF-8 text without control characters", value)
	case !k.accepts.valid(value):
		return "", fmt.Errorf("got %.100q, want %s", value, k.accepts.want)
	}
	return value, nil
}

// Level returns the format level that a cluster needs for a policy, and the key that needs it.
func Level(policy map[string]string) (level int, name string) {
	for _, k := range keys {
		for _, candidate := range []string{k.topic, k.cluster} {
			if value, set := policy[candidate]; set && k.needsLevel2 != nil && k.needsLevel2(value) {
				return 2, candidate
			}
		}
	}
	return 1, ""
}
