package rewrite

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/internal/writer"
)

// checkModel gives each run of a model a rig of its own, on both engines.
//
// For a long run: go test ./internal/rewrite -run Whatever -rapid.checks 1000
func checkModel(t *testing.T, model func(run *rapid.T, r *rig)) {
	testenv.DefaultFlags(t, map[string]string{"rapid.checks": "4", "rapid.steps": "40", "rapid.nofailfile": "true", "rapid.seed": "1"})
	t.Parallel()
	for engine, newDatabase := range map[string]func(testing.TB) string{
		"sqlite":   func(t testing.TB) string { return filepath.Join(t.TempDir(), "ebb.db") },
		"postgres": testenv.Postgres,
	} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			rapid.Check(t, func(run *rapid.T) {
				r := openRig(run, t, newDatabase(t))
				defer r.close()
				model(run, r)
			})
		})
	}
}

func TestWhateverHappensAroundARewriteARecordReadsTheSameAndADeadOneGoes(t *testing.T) {
	checkModel(t, func(run *rapid.T, r *rig) {
		m := &machine{r: r, seen: map[place]string{}, checked: map[meta.LogID]undoable{}, trims: map[meta.LogID][]undoable{}}
		for range 3 {
			m.topics = append(m.topics, m.newTopic(run))
		}
		run.Repeat(rapid.StateMachineActions(m))
		m.finish()
	})
}

type place struct {
	log    meta.LogID
	offset int64
}

// machine's exported methods are the actions. Its model is what a consumer first read at each offset.
type machine struct {
	r      *rig
	topics []*meta.Topic
	names  int
	values int // each record's is unique
	seen   map[place]string

	checked map[meta.LogID]undoable // as each log was at the last read
	trims   map[meta.LogID][]undoable
	deleted []*meta.Topic
}

// undoable says that a log can get its start back, if that is lost, until the rig's clock is so far ahead.
type undoable struct {
	start int64
	until time.Duration
}

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	return choices[rapid.IntRange(0, len(choices)-1).Draw(t, label)]
}

func drawSettings(t *rapid.T) []string {
	return []string{
		"retention.ms=" + oneOf(t, "retention", "-1", "-1", "600000", "86400000"),
		"retention.bytes=" + oneOf(t, "bytes", "-1", "-1", "3000"),
		"retention.erase.ms=" + oneOf(t, "erase", "1000", "3600000", "86400000"),
		"retention.undo.ms=" + oneOf(t, "undo", "0", "3600000", "86400000"),
		"message.timestamp.type=" + oneOf(t, "type", "CreateTime", "LogAppendTime"),
	}
}

func (m *machine) newTopic(t *rapid.T) *meta.Topic {
	m.names++
	return m.r.topic(fmt.Sprint("t", m.names), 2, append(drawSettings(t), "dedupe.enable=true", "delay.enable=true")...)
}

func (m *machine) ReplaceTopic(t *rapid.T) {
	m.replace(t, m.newTopic(t))
}

func (m *machine) replace(t *rapid.T, with *meta.Topic) {
	m.readAll()
	i := oneOf(t, "topic", 0, 1, 2)
	m.r.ok(m.r.plane.Topics.Delete(t.Context(), m.topics[i].ID))
	m.deleted, m.topics[i] = append(m.deleted, m.topics[i]), with
}

// UndoTopic must succeed within the wait, and may leave nothing out.
func (m *machine) UndoTopic(t *rapid.T) {
	if len(m.deleted) == 0 {
		return
	}
	topic := m.deleted[len(m.deleted)-1]
	m.deleted = m.deleted[:len(m.deleted)-1]
	done, err := m.r.undoTopic(topic, "")
	if err != nil && m.checked[topic.Logs[0]].until < m.r.ahead {
		m.r.wantNothingToUndo(done, err)
		return
	}
	m.r.ok(err)
	want(m.r, "its start", m.r.bounds(topic).Start, m.checked[topic.Logs[0]].start)
	m.replace(t, topic)
}

// UndoTrims must bring back every trim that is within its wait, if the policy keeps all.
func (m *machine) UndoTrims(t *rapid.T) {
	m.readAll()
	topic, keepsAll := oneOf(t, "topic", m.topics...), rapid.Bool().Draw(t, "keeps all")
	if keepsAll {
		m.r.set(topic, "retention.ms", "-1")
		m.r.set(topic, "retention.bytes", "-1")
	}
	if _, err := m.r.undoTrims(topic); !errors.Is(err, meta.ErrNothingToUndo) && (keepsAll || !errors.Is(err, meta.ErrNotRetained)) {
		m.r.ok(err)
	}
	for _, trim := range m.trims[topic.Logs[0]] {
		if start := m.r.bounds(topic).Start; keepsAll && trim.until >= m.r.ahead && start > trim.start {
			m.r.Fatalf("the start of %s is %d after an undo, and was %d within the wait", topic.Name, start, trim.start)
		}
	}
}

// noteStart relies on no later change of the policy ending a wait sooner.
func (m *machine) noteStart(topic *meta.Topic) {
	const margin = 10 * time.Minute // for the time that really passes
	log, start := topic.Logs[0], m.r.bounds(topic).Start
	if before := m.checked[log]; start > before.start {
		m.trims[log] = append(m.trims[log], before)
	}
	m.checked[log] = undoable{start, m.r.ahead + time.Duration(topic.Settings.UndoMs)*time.Millisecond - margin}
}

func (m *machine) Configure(t *rapid.T) {
	key, value, _ := strings.Cut(oneOf(t, "setting", drawSettings(t)...), "=")
	m.r.set(oneOf(t, "topic", m.topics...), key, value)
}

func (m *machine) Write(t *rapid.T) {
	for range oneOf(t, "objects", 1, 4, 8) {
		var batches []writer.Append
		for range oneOf(t, "batches", 1, 4) {
			var records []kmsg.Record
			for range oneOf(t, "records", 1, 3) {
				m.values++
				headers := oneOf(t, "headers", nil, nil, nil, []string{"x-dedupe-id=1"}, []string{"x-delay=1"}, []string{"x-delay=3600000"})
				records = append(records, record(fmt.Sprintf("<value %d>", m.values), headers...))
			}
			batches = append(batches, m.r.batch(oneOf(t, "topic", m.topics...), oneOf(t, "partition", 0, 0, 1), batchtest.Of(records...)))
		}
		m.r.flush(batches...)
	}
}

func (m *machine) DeleteRecords(t *rapid.T) {
	log := oneOf(t, "topic", m.topics...).Logs[0]
	bounds, err := m.r.plane.Logs.Bounds(t.Context(), []meta.LogID{log})
	m.r.ok(err)
	_, err = m.r.plane.Logs.DeleteRecords(t.Context(), log, min(bounds[log].Start+oneOf[int64](t, "records", 1, 2, 7), bounds[log].End))
	m.r.ok(err)
}

func (m *machine) waiting(topic *meta.Topic) []meta.DelayedRecord {
	records, _, err := m.r.plane.Delayed.List(m.r.Context(), meta.DelayedFilter{Topic: topic.ID}, meta.DelayedCursor{}, 1000)
	m.r.ok(err)
	return records
}

func (m *machine) Cancel(t *rapid.T) {
	records := m.waiting(oneOf(t, "topic", m.topics...))
	_, err := m.r.plane.Delayed.Cancel(t.Context(), records[:min(len(records), 2)])
	m.r.ok(err)
}

func (m *machine) Deliver(*rapid.T) { m.r.deliver() }

func (m *machine) Free(*rapid.T) {
	m.r.trim()
	m.r.purge()
	m.r.clean()
}

func (m *machine) Wait(t *rapid.T) {
	m.r.advance(oneOf(t, "time", time.Second, grace, delay, 3*time.Hour))
}

func (m *machine) Merge(t *rapid.T) {
	m.Wait(t)
	m.r.merge()
}

// Interleave takes a step in the middle of which other actions run, or the broker dies.
func (m *machine) Interleave(t *rapid.T) {
	m.r.advance(delay)
	dies := rapid.Bool().Draw(t, "dies")
	m.r.between(func() {
		for range 2 {
			oneOf(t, "meanwhile", m.ReplaceTopic, m.Configure, m.Write, m.DeleteRecords, m.Cancel, m.Deliver, m.Free, m.Merge, m.UndoTopic, m.UndoTrims)(t)
		}
	})
	other := m.r.newMerger(DefaultMemory)
	for more := true; more; {
		step, err := m.r.tryStep(other)
		if !errors.Is(err, meta.ErrReservationLost) {
			m.r.ok(err)
		}
		more = step.More && !dies
	}
	m.r.store.beforePut = nil
}

// Check runs after each action.
func (m *machine) Check(*rapid.T) { m.readAll() }

// readAll returns the values that can be read.
func (m *machine) readAll() map[string]bool {
	readable := map[string]bool{}
	for _, topic := range m.topics {
		m.noteStart(topic)
		for _, log := range topic.Logs {
			records := m.r.read(log)
			for i, record := range records {
				at, text := place{log, record.Offset}, describe([]*kgo.Record{record})
				if before, ok := m.seen[at]; ok && before != text || readable[string(record.Value)] || record.Offset != records[0].Offset+int64(i) {
					m.r.Fatalf("log %d has %s in place of %q, or twice, or after a gap", log, text, before)
				}
				m.seen[at], readable[string(record.Value)] = text, true
			}
		}
	}
	want(m.r, "reports of damage", len(m.r.total.Damage), 0)
	return readable
}

// finish lets every deadline pass, after which the store must hold each readable record once and no other.
func (m *machine) finish() {
	r := m.r
	r.wantSound("were to be gone by", "has missed a deadline") // hours may have passed in which no job ran
	r.advance(time.Hour)
	r.deliver()
	m.readAll()
	for _, topic := range m.topics {
		r.set(topic, "retention.ms", "-1")
	}
	r.pass(5*day, day/3)
	r.pass(grace, grace)
	readable, stored := m.readAll(), string(slices.Concat(slices.Collect(maps.Values(r.objects()))...))
	for i := range m.values {
		value := fmt.Sprintf("<value %d>", i+1)
		if copies := strings.Count(stored, value); copies > 1 || (copies == 1) != readable[value] {
			r.Fatalf("the store has %d copies of %s, which is readable: %t", copies, value, readable[value])
		}
	}
	r.wantSound()
}
