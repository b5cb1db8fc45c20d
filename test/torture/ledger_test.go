package torture

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// outcome is what a producer knows of its transaction.
type outcome int

const (
	aborted   outcome = iota // it has not asked for a commit
	unknown                  // it has, and got an error
	committed                // it has, with success
)

type transaction struct {
	records int
	outcome outcome
}

// ledger is the history of the transactions. A record's key names the one that first wrote it, and
// its value is unique in its topic.
type ledger struct {
	mu           sync.Mutex
	transactions map[string]transaction
	seen         map[position]string // by a reader of committed records, during the faults
}

func newLedger() *ledger {
	return &ledger{transactions: map[string]transaction{}, seen: map[position]string{}}
}

func (l *ledger) note(name string, records int, o outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.transactions[name] = transaction{records, o}
}

func (l *ledger) see(r *kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen[positionOf(r)] = string(r.Value)
}

func (l *ledger) hasSeen(topic string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Keys(l.seen)), func(p position) bool { return p.topic == topic })
}

func (l *ledger) summary() string {
	counts := map[outcome]int{}
	for _, t := range l.transactions {
		counts[t.outcome]++
	}
	return fmt.Sprintf("%d committed, %d aborted and %d unknown transactions", counts[committed], counts[aborted], counts[unknown])
}

// violations takes the committed records as they are in the end, and the copiers' offsets.
func (l *ledger) violations(final []*kgo.Record, offsets kadm.OffsetResponses) (found []string) {
	report := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }
	var (
		undone  = maps.Clone(l.seen)
		written = map[string]int{}
		places  = map[string]map[string]position{inputTopic: {}, outputTopic: {}}
	)
	for _, r := range final {
		at, value := positionOf(r), string(r.Value)
		if first, repeated := places[r.Topic][value]; repeated {
			report("duplicate: %s is at %v and at %v", value, first, at)
			continue
		}
		if places[r.Topic][value] = at; r.Topic == inputTopic {
			written[string(r.Key)]++
		}
		if undone[at] == value {
			delete(undone, at)
		}
	}
	for at, value := range undone {
		report("aborted read: %s was read at %v, and is not committed there", value, at)
	}
	for name, t := range l.transactions {
		switch n := written[name]; {
		case n > 0 && t.outcome == aborted:
			report("aborted read: %d records of %s are committed", n, name)
		case n > 0 && n != t.records:
			report("torn transaction: %d of the %d records of %s are committed", n, t.records, name)
		case n == 0 && t.outcome == committed:
			report("lost write: %s was committed, and has no record", name)
		}
	}
	for value, at := range places[inputTopic] {
		next := offsets[inputTopic][at.partition].At
		if _, copied := places[outputTopic][value]; copied != (at.offset < next) {
			report("offsets disagree: %s is at %v, the copiers are at %d, and copied is %t", value, at, next, copied)
		}
		delete(places[outputTopic], value)
	}
	for value, at := range places[outputTopic] {
		report("aborted read: %s was copied to %v, and is not in the input", value, at)
	}
	slices.Sort(found)
	return found
}

func TestTheLedgerNamesEachKindOfViolation(t *testing.T) {
	record := func(topic string, offset int64, value string) *kgo.Record {
		name, _, _ := strings.Cut(value, "/")
		return &kgo.Record{Topic: topic, Offset: offset, Key: []byte(name), Value: []byte(value)}
	}
	sound := []*kgo.Record{record(inputTopic, 0, "a/0"), record(inputTopic, 1, "a/1"), record(outputTopic, 0, "a/0")}
	for want, final := range map[string][]*kgo.Record{
		"":                 sound,
		"duplicate":        append(slices.Clone(sound), record(outputTopic, 1, "a/0")),
		"aborted read":     append(slices.Clone(sound), record(inputTopic, 2, "b/0")),
		"torn transaction": {sound[0], sound[2]},
		"lost write":       {},
		"offsets disagree": sound[:2],
	} {
		l := newLedger()
		l.note("a", 2, committed)
		l.note("b", 1, aborted)
		l.note("c", 1, unknown)
		found := l.violations(final, kadm.OffsetResponses{inputTopic: {0: {Offset: kadm.Offset{At: 1}}}})
		if got, _, _ := strings.Cut(strings.Join(found, ", "), ":"); got != want || len(found) > 1 {
			t.Errorf("want %q, got %q", want, found)
		}
	}
}
