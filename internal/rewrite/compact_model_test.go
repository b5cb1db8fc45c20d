package rewrite

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/ebbstream/ebb/internal/meta"
)

func TestWhateverHappensAroundACompactionAReaderEndsWithTheSameTable(t *testing.T) {
	checkModel(t, func(run *rapid.T, r *rig) {
		m := &tableMachine{r: r, topic: r.compactedTopic("t", drawCompaction(run)...), other: r.topic("other", 1)}
		m.hidden, m.open = map[int64]bool{}, map[string]*openTransaction{}
		run.Repeat(rapid.StateMachineActions(m))
		m.finish()
	})
}

// tableMachine's exported methods are the actions. Its model is the log without compaction.
type tableMachine struct {
	r            *rig
	topic, other *meta.Topic // the second shares objects with the first
	log          []*kgo.Record
	values       int

	hidden map[int64]bool              // the offsets of control records, and of those that are not committed
	open   map[string]*openTransaction // by id

	backup       []byte
	highestStart int64
	restored     bool
}

type openTransaction struct {
	*transactor
	offsets []int64
}

func drawCompaction(t *rapid.T) []string {
	return []string{
		"cleanup.policy=" + oneOf(t, "policy", "compact", "compact,delete", "compact,delete", "delete"),
		"delete.retention.ms=" + oneOf(t, "tombstones", "0", "0", "3600000"),
		"min.compaction.lag.ms=" + oneOf(t, "min lag", "0", "0", "3600000"),
		"min.cleanable.dirty.ratio=" + oneOf(t, "ratio", "0", "0.5"),
		"retention.erase.ms=" + oneOf(t, "erase", "1000", "86400000"),
		"retention.undo.ms=" + oneOf(t, "undo", "0", "86400000"),
	}
}

func (m *tableMachine) Configure(t *rapid.T) {
	key, value, _ := strings.Cut(oneOf(t, "setting", drawCompaction(t)...), "=")
	m.r.set(m.topic, key, value)
}

func (m *tableMachine) drawRecords(t *rapid.T) string {
	var words []string
	for range oneOf(t, "records", 1, 4) {
		word := oneOf(t, "key", "a", "b", "c", "d", "e", "f")
		if m.values++; oneOf(t, "has a value", true, true, false) {
			word += fmt.Sprintf("=<%d>", m.values)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// readNew adds to the model what was appended, and returns its offsets.
func (m *tableMachine) readNew(hidden bool) (offsets []int64) {
	written, err := m.r.tryRead(m.topic.Logs[0], int64(len(m.log)))
	m.r.ok(err)
	for _, record := range written {
		m.log, m.hidden[record.Offset], offsets = append(m.log, record), hidden, append(offsets, record.Offset)
	}
	return offsets
}

func (m *tableMachine) Write(t *rapid.T) {
	for range oneOf(t, "objects", 1, 3, 6) {
		m.r.flush(m.r.pairs(m.topic, m.drawRecords(t)), m.r.values(m.other, strings.Repeat("x", oneOf(t, "beside", 1, 100<<10))))
	}
	m.readNew(false)
}

// Transact takes some steps in the transactions of two producers.
func (m *tableMachine) Transact(t *rapid.T) {
	for range oneOf(t, "steps", 1, 3, 6) {
		id := oneOf(t, "id", "x", "y")
		if m.open[id] == nil {
			m.open[id] = &openTransaction{transactor: m.r.transactor(id, m.topic)}
		} else if oneOf(t, "ends", true, true, false) {
			m.end(id, oneOf(t, "commits", true, false))
			continue
		}
		m.open[id].put(m.drawRecords(t))
		m.open[id].offsets = append(m.open[id].offsets, m.readNew(true)...)
	}
}

func (m *tableMachine) end(id string, commit bool) {
	m.endUnread(id, commit)
	m.readNew(true)
}

func (m *tableMachine) endUnread(id string, commit bool) {
	m.open[id].end(commit)
	for _, offset := range m.open[id].offsets {
		m.hidden[offset] = !commit
	}
	delete(m.open, id)
}

// table is what a reader of committed records is to end with.
func (m *tableMachine) table() map[string]string {
	bounds := m.r.bounds(m.topic)
	return tableOf(slices.DeleteFunc(slices.Clone(m.log[bounds.Start:bounds.Stable()]), func(r *kgo.Record) bool { return m.hidden[r.Offset] }))
}

func (m *tableMachine) DeleteRecords(t *rapid.T) {
	bounds := m.r.bounds(m.topic)
	_, err := m.r.plane.Logs.DeleteRecords(t.Context(), m.topic.Logs[0], min(bounds.Start+oneOf[int64](t, "records", 1, 3), bounds.End))
	if !errors.Is(err, meta.ErrCompactOnly) {
		m.r.ok(err)
	}
}

func (m *tableMachine) UndoTrims(*rapid.T) {
	if _, err := m.r.undoTrims(m.topic); !errors.Is(err, meta.ErrNothingToUndo) {
		m.r.ok(err)
	}
}

// DeleteAndUndo has the jobs run, and a transaction end, while the topic is deleted.
func (m *tableMachine) DeleteAndUndo(t *rapid.T) {
	if m.topic.Settings.UndoMs == 0 {
		return
	}
	m.r.ok(m.r.plane.Topics.Delete(t.Context(), m.topic.ID))
	if open, commit := m.open["x"], rapid.Bool().Draw(t, "commits"); open != nil {
		m.endUnread("x", commit)
	}
	m.r.pass(delay, delay)
	_, err := m.r.undoTopic(m.topic, "")
	m.r.ok(err)
	m.readNew(true)
}

func (m *tableMachine) Free(*rapid.T) {
	m.r.trim()
	m.r.purge()
	m.r.advance(grace)
	m.r.clean()
}

func (m *tableMachine) wait(t *rapid.T) {
	m.r.trim()
	m.r.advance(oneOf(t, "time", delay, delay, 3*time.Hour, day))
}

func (m *tableMachine) Merge(t *rapid.T) {
	m.wait(t)
	m.r.merge()
}

func (m *tableMachine) Compact(t *rapid.T) {
	m.wait(t)
	m.r.compactor.maxKeys = oneOf(t, "keys", 1, 3, 100)
	m.r.compact()
}

// Interleave has another broker take some steps and die. Other actions run between the steps,
// and within one.
func (m *tableMachine) Interleave(t *rapid.T) {
	m.wait(t)
	meanwhile := func() {
		oneOf(t, "meanwhile", m.Configure, m.Write, m.Transact, m.DeleteRecords, m.UndoTrims, m.Free, m.Merge, m.Compact, m.mergeNow, m.Check, m.Check, m.Check)(t)
	}
	other := m.r.smallCompactor(oneOf(t, "keys", 2, 100))
	for range oneOf(t, "steps", 1, 3, 8) {
		if oneOf(t, "within", false, false, true) {
			m.r.between(meanwhile)
		}
		if _, err := m.r.tryCompactionStep(other); !errors.Is(err, meta.ErrReservationLost) {
			m.r.ok(err)
		}
		m.r.store.beforePut = nil
		m.Check(t)
		meanwhile()
	}
}

// mergeNow has the merger join extents while a lease lasts.
func (m *tableMachine) mergeNow(*rapid.T) {
	m.r.exec(`UPDATE objects SET merge_tier = 0, merge_at = 0 WHERE refs > 0`)
	m.r.merge()
}

// Overtake compacts while the merger uploads.
func (m *tableMachine) Overtake(t *rapid.T) {
	m.wait(t)
	m.r.between(func() {
		for other, more := m.r.smallCompactor(100), true; more; {
			step, err := m.r.tryCompactionStep(other)
			m.r.ok(err)
			more = step.More
		}
	})
	m.mergeNow(t)
	m.r.store.beforePut = nil
}

func (m *tableMachine) BackUp(t *rapid.T) {
	if m.r.plane.DB.Postgres() { // a backup is a copy of the file
		t.Skip()
	}
	m.backup = m.r.backUp()
}

// Restore must leave the log as it was at some time since the backup, and give up only what was trimmed.
func (m *tableMachine) Restore(t *rapid.T) {
	if m.backup == nil {
		t.Skip()
	}
	start := m.highestStart
	m.r.restore(m.backup)
	bounds := m.r.bounds(m.topic)
	if bounds.Start > start {
		m.r.Fatalf("the restore has moved the start from %d to %d", start, bounds.Start)
	}
	_, err := m.r.plane.Logs.Discard(t.Context(), m.topic.Logs[0], min(start, bounds.End))
	m.r.ok(err)
	m.log, m.restored = m.log[:bounds.End], true
	// A transaction that has committed since the backup may be aborted now, but no other may change.
	lost, err := m.r.plane.Transactions.Open(t.Context(), m.topic.Logs, 10)
	m.r.ok(err)
	for _, p := range lost[m.topic.Logs[0]] {
		for _, record := range m.log[p.FirstOffset:] {
			m.hidden[record.Offset] = m.hidden[record.Offset] || record.ProducerID == p.ID
		}
	}
	clear(m.open)
	m.r.abortLost()
	m.readNew(true)
	found, err := m.r.plane.Topics.Find(t.Context(), []string{m.topic.Name}, nil)
	m.r.ok(err)
	*m.topic = found[0]
}

// Check runs after each action.
func (m *tableMachine) Check(*rapid.T) {
	r := m.r
	records, bounds := r.read(m.topic.Logs[0]), r.bounds(m.topic)
	m.highestStart = max(m.highestStart, bounds.Start)
	want(r, "the end", bounds.End, int64(len(m.log)))
	for _, record := range records {
		want(r, "a record", describe([]*kgo.Record{record}), describe(m.log[record.Offset:][:1]))
	}
	stable := bounds.End
	for _, open := range m.open {
		stable = min(stable, max(open.offsets[0], bounds.Start))
	}
	want(r, "the stable offset", bounds.Stable(), stable)
	committed := r.readCommitted(m.topic.Logs[0], 0)
	want(r, "a hidden record in "+spell(committed), slices.ContainsFunc(committed, func(r *kgo.Record) bool { return m.hidden[r.Offset] }), false)
	want(r, "the table of "+spell(records), fmt.Sprint(tableOf(committed)), fmt.Sprint(m.table()))
	want(r, "damage", errors.Join(append(r.total.Damage, r.compacted.Damage)...), nil)
}

// finish lets every deadline pass, after which the log and the store hold only the table and the last record.
func (m *tableMachine) finish() {
	r := m.r
	for _, id := range slices.Sorted(maps.Keys(m.open)) {
		m.end(id, id == "x")
	}
	r.set(m.topic, "cleanup.policy", "compact")
	r.set(m.topic, "max.compaction.lag.ms", "7200000")
	r.pass(4*day, day/3)
	m.Check(nil)
	records, table := r.read(m.topic.Logs[0]), m.table()
	if n := len(records); n > 0 && (records[n-1].Value == nil || records[n-1].Attrs.IsControl()) {
		records = records[:n-1]
	}
	want(r, "records in "+spell(records), len(records), len(table))
	if m.restored {
		r.wantSoundButForUnknown()
		return
	}
	stored := string(slices.Concat(slices.Collect(maps.Values(r.objects()))...))
	for i := range m.values {
		value := fmt.Sprintf("<%d>", i+1)
		want(r, "the store has "+value, strings.Contains(stored, value), slices.Contains(slices.Collect(maps.Values(table)), value))
	}
	r.wantSound()
}
