package metastore

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/reports"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
)

const delayedSize = 100

// For a long run: go test ./internal/metastore -run Model -rapid.checks 1000
func TestTheControlPlaneAgreesWithItsModel(t *testing.T) {
	testenv.DefaultFlags(t, map[string]string{"rapid.checks": "8", "rapid.steps": "60", "rapid.nofailfile": "true"})
	t.Parallel()
	for engine, newDatabase := range map[string]func(testing.TB) string{
		"sqlite":   func(t testing.TB) string { return filepath.Join(t.TempDir(), "ebb.db") },
		"postgres": testenv.Postgres,
	} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			rapid.Check(t, func(run *rapid.T) {
				m := newMachine(run, newDatabase(t))
				defer m.store.Close()
				run.Repeat(rapid.StateMachineActions(m))
				m.drain(run)
			})
		})
	}
}

// machine does each action to a store and to the model. Its exported methods
// are the actions. The clock moves in hours and every limit ends on a half hour,
// so the real time that passes meanwhile decides nothing.
type machine struct {
	model
	store    *Store
	broker   meta.Broker
	reserved []meta.Object   // and not yet committed
	stored   map[string]bool // the keys that may be in the object store
	claimed  map[string]bool // ever
	names    int
}

func newMachine(t *rapid.T, dsn string) *machine {
	store, err := Open(t.Context(), Config{DSN: dsn})
	noError(t, err)
	m := &machine{store: store, stored: make(map[string]bool), claimed: make(map[string]bool)}
	m.broker, err = membership.NewLeases(store.DB).Join(t.Context(), meta.Broker{}, 1000*time.Hour)
	noError(t, err)
	m.CreateTopic(t)
	return m
}

func noError(t *rapid.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	if len(choices) == 0 {
		t.Skip("there is no " + label)
	}
	return choices[rapid.IntRange(0, len(choices)-1).Draw(t, label)]
}

func (m *machine) CreateTopic(t *rapid.T) {
	if len(m.topics) == 3 {
		t.Skip("there are enough topics")
	}
	m.names++
	created, err := m.store.Topics.Create(t.Context(), meta.NewTopic{Name: fmt.Sprint("t", m.names), Partitions: oneOf(t, "partitions", 1, 2)})
	noError(t, err)
	topic := &modelTopic{Topic: created, ids: map[meta.DedupeID]int64{}, offsets: map[string]map[meta.LogID]int64{"a": {}, "b": {}}}
	for _, id := range created.Logs {
		producer, err := m.store.Cluster.NewProducerID(t.Context())
		noError(t, err)
		topic.logs = append(topic.logs, &modelLog{id: id, topic: topic, producer: producer})
	}
	m.topics = append(m.topics, topic)
	m.configure(t, topic)
}

func (m *machine) Configure(t *rapid.T) { m.configure(t, oneOf(t, "topic", m.topics...)) }

func (m *machine) configure(t *rapid.T, topic *modelTopic) {
	topic.minutes, topic.bytes = oneOf[int64](t, "minutes", -1, 30, 150), oneOf[int64](t, "bytes", -1, -1, 0, 2500)
	topic.consumed, topic.keepBytes = oneOf(t, "consumed", true, false), oneOf[int64](t, "keep", 0, 1000)
	noError(t, m.store.Topics.Configure(t.Context(), meta.Policy{Topic: topic.ID}, setting(
		"retention.ms", fmt.Sprint(max(topic.minutes*60_000, -1)), "retention.bytes", fmt.Sprint(topic.bytes),
		"retention.consumed.enable", strconv.FormatBool(topic.consumed), "retention.consumed.keep.bytes", fmt.Sprint(topic.keepBytes))))
}

func (m *machine) DeleteTopic(t *rapid.T) {
	if len(m.topics) < 2 {
		t.Skip("one topic stays")
	}
	m.deleteTopic(t, oneOf(t, "topic", m.topics...))
}

func (m *machine) deleteTopic(t *rapid.T, topic *modelTopic) {
	noError(t, m.store.Topics.Delete(t.Context(), topic.ID))
	m.topics = slices.DeleteFunc(m.topics, func(other *modelTopic) bool { return other == topic })
}

func (m *machine) Reserve(t *rapid.T) {
	object, err := m.store.Objects.Reserve(t.Context(), 30*time.Minute)
	noError(t, err)
	m.reserved, m.stored[object.Key] = append(m.reserved, object), true
}

func (m *machine) Write(t *rapid.T) {
	for range oneOf(t, "objects", 1, 3) {
		m.Reserve(t)
		m.commitNewest(t)
	}
}

func (m *machine) CommitLate(t *rapid.T) {
	if len(m.reserved) == 0 {
		t.Skip("nothing is reserved")
	}
	m.commitNewest(t)
}

func (m *machine) CommitAfterACleaner(t *rapid.T) {
	m.Wait(t) // first, as it may skip the action
	m.Reserve(t)
	m.wait()
	m.Clean(t)
	m.commitNewest(t)
}

func (m *machine) commitNewest(t *rapid.T) {
	object := m.reserved[len(m.reserved)-1]
	m.reserved, m.stored[object.Key] = m.reserved[:len(m.reserved)-1], true // the upload finishes only now
	var (
		logs    []*modelLog
		batches []meta.Batch
	)
	for range oneOf(t, "batches", 1, 2, 4) {
		log := oneOf(t, "log", m.logs()...)
		logs, batches = append(logs, log), append(batches, drawBatch(t, log))
	}
	committed, err := m.store.Objects.Commit(t.Context(), object, layOut(batches), batches)
	if m.claimed[object.Key] {
		if !errors.Is(err, meta.ErrReservationLost) {
			t.Fatalf("the commit of a claimed object gave %v", err)
		}
		return
	}
	noError(t, err)
	for i, got := range committed.Outcomes {
		if offset, err := m.commit(logs[i], object.Key, batches[i]); got.Offset != offset || !errors.Is(got.Err, err) {
			t.Fatalf("batch %d got %+v, want offset %d and error %v", i, got, offset, err)
		}
	}
}

func drawBatch(t *rapid.T, log *modelLog) meta.Batch {
	b := meta.Batch{Log: log.id, Records: oneOf[int32](t, "records", 1, 3), ProducerID: -1, DedupeMs: oneOf[int64](t, "dedupe", 30, 150) * 60_000}
	switch oneOf(t, "producer", "none", "next", "next", "retry", "gap") {
	case "next":
		b.ProducerID, b.BaseSequence = log.producer, log.nextSequence()
	case "gap":
		b.ProducerID, b.BaseSequence = log.producer, log.nextSequence()+1
	case "retry":
		if len(log.sent) > 0 {
			sent := oneOf(t, "original", log.sent...)
			b.ProducerID, b.BaseSequence, b.Records = log.producer, sent.sequence, sent.records
		}
	}
	prompt := int32(0)
	for range b.Records {
		id, minutes := oneOf[byte](t, "id", 0, 0, 0, 1, 2, 3, 4), oneOf[int64](t, "delay", -1, -1, -1, 0, 90)
		record := meta.ConditionalRecord{Record: prompt, HasID: id != 0, ID: meta.DedupeID{id}}
		if minutes >= 0 {
			record.Delay = &meta.Delay{Due: meta.Due{AfterMs: minutes * 60_000}, Size: delayedSize}
		} else {
			prompt, b.Size = prompt+1, 1000
		}
		if record.HasID || record.Delay != nil {
			b.Conditionals = append(b.Conditionals, record)
		}
	}
	return b
}

func (m *machine) DeleteRecords(t *rapid.T) {
	log := oneOf(t, "log", m.logs()...)
	before := rapid.Int64Range(0, log.end).Draw(t, "before")
	_, err := m.store.Logs.DeleteRecords(t.Context(), log.id, before)
	noError(t, err)
	log.moveStart(before)
}

// Consume trims after each change, so that nothing else has made the log due.
func (m *machine) Consume(t *rapid.T) {
	log := oneOf(t, "log", m.logs()...)
	for _, group := range []string{"a", "b", "a", "b"} {
		m.changeOffset(t, log, group)
		m.Trim(t)
		m.Check(t)
	}
}

func (m *machine) ChangeOffset(t *rapid.T) {
	m.changeOffset(t, oneOf(t, "log", m.logs()...), oneOf(t, "group", "a", "b"))
}

func (m *machine) changeOffset(t *rapid.T, log *modelLog, group string) {
	claim, _, err := m.store.Groups.Claim(t.Context(), group, meta.Claimant{Incarnation: m.broker.Incarnation, Placement: lowestID, Create: true})
	noError(t, err)
	switch oneOf(t, "change", "commit", "commit", "commit", "delete", "delete the group") {
	case "commit":
		next := log.end - rapid.Int64Range(0, log.end).Draw(t, "lag")
		_, err = m.store.Groups.CommitOffsets(t.Context(), claim, map[meta.LogID]meta.Offset{log.id: {Next: next}})
		log.topic.offsets[group][log.id] = next
	case "delete":
		err = m.store.Groups.DeleteOffsets(t.Context(), claim, []meta.LogID{log.id})
		delete(log.topic.offsets[group], log.id)
	default:
		err = m.store.Groups.Delete(t.Context(), claim)
		for _, topic := range m.topics {
			clear(topic.offsets[group])
		}
	}
	noError(t, err)
}

func (m *machine) Cancel(t *rapid.T) {
	log := oneOf(t, "log", m.logs()...)
	pending, _, err := m.store.Delayed.List(t.Context(), meta.DelayedFilter{Topic: log.topic.ID, Log: log.id}, meta.DelayedCursor{}, 1000)
	noError(t, err)
	if len(pending) != len(log.delayed) {
		t.Fatalf("%d records are pending, want %d", len(pending), len(log.delayed))
	}
	record := oneOf(t, "record", pending...)
	_, err = m.store.Delayed.Cancel(t.Context(), []meta.DelayedRecord{record})
	noError(t, err)
	log.delayed = slices.DeleteFunc(log.delayed, func(d modelDelay) bool {
		return d.key == record.Extent.Object.Key && d.position == record.Extent.Position
	})
}

func (m *machine) Wait(t *rapid.T) {
	if m.now >= 20*60 {
		t.Skip("the producers would expire")
	}
	m.wait()
}

func (m *machine) wait() {
	m.now += 60
	m.store.AdvanceClock(time.Hour)
}

func (m *machine) Deliver(t *rapid.T) {
	_, err := m.store.Delayed.Deliver(t.Context(), 10_000)
	noError(t, err)
	for _, log := range m.logs() {
		m.deliver(log)
	}
}

// Trim visits only the logs that the store calls due, and the model trims them all.
func (m *machine) Trim(t *rapid.T) {
	for more := true; more; {
		var err error
		more, err = m.store.Retention.MarkDue(t.Context(), 2)
		noError(t, err)
	}
	backlog, err := m.store.Retention.Due(t.Context(), 100, 0)
	noError(t, err)
	_, err = m.store.Retention.Trim(t.Context(), backlog.Logs, 0)
	noError(t, err)
	for _, log := range m.logs() {
		m.trim(log)
	}
}

// Merge finds a run of extents through the manifests, and swaps it for one copy. Another
// action can come between the two, and void the swap.
func (m *machine) Merge(t *rapid.T) {
	log := oneOf(t, "log", m.logs()...)
	if len(log.extents) == 0 {
		t.Skip("the log is empty")
	}
	first := rapid.IntRange(0, len(log.extents)-1).Draw(t, "first")
	run := slices.Clone(log.extents[first:min(first+oneOf(t, "extents", 1, 2, 4), len(log.extents))])
	move, merged := m.planMove(t, log, run)

	oneOf(t, "meanwhile", func(*rapid.T) {}, func(*rapid.T) {}, m.DeleteRecords, m.Trim, m.Write)(t)
	m.Reserve(t)
	object := m.reserved[len(m.reserved)-1]
	m.reserved, move.To.Object, merged.key = m.reserved[:len(m.reserved)-1], object, object.Key
	b, err := m.store.Rewrites.Backlog(t.Context())
	noError(t, err)
	made, err := m.store.Rewrites.Swap(t.Context(), meta.RewriteLease{Now: b.Now, Until: b.Now + time.Minute.Milliseconds(), ErasureFrom: b.ErasureFrom},
		meta.Rewritten{Object: object, Size: int(merged.size), Moves: []meta.Move{move}, MergeAt: never})
	noError(t, err)
	if valid := log.start <= merged.first; valid != (len(made) == 1) {
		t.Fatalf("%d moves were made of offsets from %d, and the log starts at %d", len(made), merged.first, log.start)
	} else if valid {
		at := slices.Index(log.extents, run[0])
		log.extents = slices.Replace(log.extents, at, at+len(run), merged)
	}
}

func (m *machine) planMove(t *rapid.T, log *modelLog, run []modelExtent) (move meta.Move, merged modelExtent) {
	var objects []meta.Object
	for _, e := range run {
		id, nonce, err := m.store.Objects.parseKey(e.key)
		noError(t, err)
		objects, merged.size = append(objects, m.store.Objects.object(id, nonce)), merged.size+e.size
	}
	last := run[len(run)-1]
	merged.first, merged.last, merged.appendedAt = max(run[0].first, log.start), last.last, last.appendedAt
	contents, _, err := m.store.Rewrites.Contents(t.Context(), objects)
	noError(t, err)
	for i, p := range contents {
		if p.Log == log.id && p.DelayedID == 0 && merged.first <= p.LastOffset && p.LastOffset <= merged.last {
			move.From, move.To = append(move.From, &contents[i]), p
		}
	}
	if len(move.From) != len(run) {
		t.Fatalf("the manifests lead to %+v, which lacks some of %+v", contents, run)
	}
	move.To.FirstOffset, move.To.Position, move.To.Size, move.To.Dropped, move.To.Delivered = merged.first, 0, merged.size, nil, nil
	return move, merged
}

func (m *machine) Purge(t *rapid.T) {
	_, err := m.store.Retention.Purge(t.Context(), oneOf(t, "limit", 1, 3, 100))
	noError(t, err)
}

func (m *machine) Sweep(t *rapid.T) {
	_, err := m.store.Expiry.Sweep(t.Context(), oneOf(t, "table", m.store.Expiry.SweptTables()...), oneOf(t, "limit", 1, 100))
	noError(t, err)
}

func (m *machine) Clean(t *rapid.T) { m.clean(t, oneOf(t, "end", "confirm", "release", "crash")) }

func (m *machine) clean(t *rapid.T, end string) {
	claim, err := m.store.Objects.ClaimAt(t.Context(), never, 1000, 30*time.Minute)
	noError(t, err)
	var keys []string
	for _, object := range claim.Objects {
		keys, m.claimed[object.Key] = append(keys, object.Key), true
	}
	switch end {
	case "release":
		noError(t, m.store.Objects.Release(t.Context(), keys))
		return
	case "confirm":
		noError(t, m.store.Objects.Confirm(t.Context(), keys))
	}
	maps.DeleteFunc(m.stored, func(key string, _ bool) bool { return slices.Contains(keys, key) })
}

// Check runs after each action.
func (m *machine) Check(t *rapid.T) {
	for key := range m.claimed {
		if m.holds(key) {
			t.Fatalf("the live object %s was claimed", key)
		}
	}
	for _, log := range m.logs() {
		spans, err := m.store.Logs.Locate(t.Context(), []meta.Range{{Log: log.id, Offset: log.start, MaxBytes: 1 << 30}})
		noError(t, err)
		same := slices.EqualFunc(spans[0].Extents, log.extents[:min(len(log.extents), maxSpanExtents)], func(got meta.Extent, want modelExtent) bool {
			return want == modelExtent{got.Object.Key, got.Position, got.Size, got.FirstOffset, got.LastOffset, got.Dropped != nil, want.appendedAt}
		})
		if b := spans[0].Bounds; !same || b.Start != log.start || b.End != log.end {
			t.Fatalf("log %d is %+v, want [%d, %d) in %+v", log.id, spans[0], log.start, log.end, log.extents)
		}
	}

	var (
		running    *meta.Totals
		counted    meta.Totals
		miscounted int
	)
	noError(t, m.store.DB.Once(t.Context(), sqldb.Read, func(tx *sqldb.Tx) {
		running = reports.ReadTotals(tx)
		tx.Queue(`
			SELECT count(*), coalesce(sum(size), 0), coalesce(sum(CASE WHEN refs = 0 THEN size END), 0), (SELECT count(*) FROM delayed),
			       (SELECT coalesce(sum(size), 0) FROM extents) + (SELECT coalesce(sum(size), 0) FROM delayed)
			FROM objects WHERE size > 0`).Into(&counted.Objects, &counted.StoredBytes, &counted.DeadBytes, &counted.Delayed, &counted.LiveBytes)
		tx.Queue(`
			SELECT count(*) FROM objects AS o WHERE refs <> (SELECT count(*) FROM extents WHERE object_id = o.id) +
				(SELECT count(*) FROM delayed WHERE object_id = o.id) + (SELECT coalesce(sum(refs), 0) FROM releases WHERE object_id = o.id)`).
			Into(&miscounted)
	}))
	if *running != counted || miscounted > 0 {
		t.Fatalf("the totals are %+v, want %+v; %d objects have the wrong refs", *running, counted, miscounted)
	}
}

// drain deletes every topic, after which nothing may be left.
func (m *machine) drain(t *rapid.T) {
	for len(m.topics) > 0 {
		m.deleteTopic(t, m.topics[0])
	}
	for more := true; more; {
		purged, err := m.store.Retention.Purge(t.Context(), 7)
		noError(t, err)
		swept, err := m.store.Expiry.Sweep(t.Context(), "dedupe_ids", 7)
		noError(t, err)
		more = purged.More || swept.More
	}
	m.Trim(t)
	m.wait()
	m.clean(t, "confirm")
	m.Check(t)
	if len(m.stored) > 0 {
		t.Fatalf("objects were leaked: %v", m.stored)
	}
	for _, table := range []string{"logs", "extents", "objects", "producers", "purges", "rescans", "delayed", "releases", "offsets", "dedupe_ids", "dropped_topics", "manifests"} {
		var rows int
		noError(t, m.store.DB.Once(t.Context(), sqldb.Read, func(tx *sqldb.Tx) { tx.Queue(sqldb.SQL(`SELECT count(*) FROM ` + table)).Into(&rows) }))
		if rows > 0 {
			t.Fatalf("%d rows are left in %s", rows, table)
		}
	}
}

// setting is an update with keys and values in turn.
func setting(pairs ...string) (update meta.Update) {
	for pair := range slices.Chunk(pairs, 2) {
		update.Changes = append(update.Changes, settings.Change{Key: pair[0], Value: pair[1]})
	}
	return update
}
