package audit

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/objectfile"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/dirstore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig is a cluster without brokers: a test does their work, a step at a time.
type rig struct {
	t     *testing.T
	plane *metastore.Store
	db    *sqldb.DB // for damage
	store *dirstore.Store
}

func onBothEngines(t *testing.T, test func(t *testing.T, r *rig)) {
	testenv.OnBothEngines(t, func(t *testing.T, dsn string) {
		var err error
		r := &rig{t: t}
		r.plane, err = metastore.Open(t.Context(), metastore.Config{DSN: dsn, CleanerGrace: time.Nanosecond})
		r.ok(err)
		t.Cleanup(func() { r.plane.Close() })
		r.db, err = sqldb.Open(t.Context(), dsn)
		r.ok(err)
		t.Cleanup(func() { r.db.Close() })
		r.store, err = dirstore.Open(t.TempDir())
		r.ok(err)
		test(t, r)
	})
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) exec(statements ...string) {
	r.t.Helper()
	r.ok(r.db.Once(r.t.Context(), sqldb.Write, func(tx *sqldb.Tx) {
		for _, sql := range statements {
			tx.Queue(sqldb.SQL(sql))
		}
	}))
}

func (r *rig) topic(name string, partitions int) meta.Topic {
	r.t.Helper()
	topic, err := r.plane.Topics.Create(r.t.Context(), meta.NewTopic{Name: name, Partitions: partitions})
	r.ok(err)
	return topic
}

// send is a batch to write: two records, or one that is delayed.
type send struct {
	topic        meta.Topic
	partition    int32
	delay        *meta.Due
	conditionals []meta.ConditionalRecord
}

func to(topic meta.Topic, partition int32) send {
	return send{topic: topic, partition: partition}
}

func (s send) after(d time.Duration) send {
	s.delay = &meta.Due{AfterMs: d.Milliseconds()}
	return s
}

// The sizes of the two kinds of batch.
const batchSize, delayedSize = 77, 69

// write stores the batches in one object, and returns its key.
func (r *rig) write(sends ...send) string {
	r.t.Helper()
	entries := make([]objectfile.Entry, len(sends))
	for i, s := range sends {
		values := batchtest.Values("a", "b")
		if s.delay != nil {
			values = batchtest.Values("d")
		}
		entries[i].Partition = objectfile.Partition{Topic: s.topic.Name, TopicID: s.topic.UUID, Index: s.partition}
		entries[i].Batch = batchtest.Parse(r.t, values)
	}
	data, positions := objectfile.Encode(entries)
	batches := make([]meta.Batch, len(sends))
	for i, s := range sends {
		batches[i] = meta.Batch{Log: s.topic.Logs[s.partition], ProducerID: -1, Records: 2, Position: positions[i], Size: batchSize, Conditionals: s.conditionals, DedupeMs: -1}
		if s.delay != nil {
			delay := &meta.Delay{Due: *s.delay, Position: positions[i], Size: delayedSize}
			batches[i].Records, batches[i].Size, batches[i].Conditionals = 1, 0, []meta.ConditionalRecord{{Delay: delay}}
		}
	}
	object, err := r.plane.Objects.Reserve(r.t.Context(), time.Hour)
	r.ok(err)
	r.ok(r.store.Put(r.t.Context(), object.Key, data))
	_, err = r.plane.Objects.Commit(r.t.Context(), object, len(data), batches)
	r.ok(err)
	return object.Key
}

func (r *rig) trim(topic meta.Topic, partition int, before int64) {
	r.t.Helper()
	_, err := r.plane.Logs.DeleteRecords(r.t.Context(), topic.Logs[partition], before)
	r.ok(err)
}

func (r *rig) purge(limit int) {
	r.t.Helper()
	_, err := r.plane.Retention.Purge(r.t.Context(), limit)
	r.ok(err)
}

func (r *rig) deliver(limit int) {
	r.t.Helper()
	_, err := r.plane.Delayed.Deliver(r.t.Context(), limit)
	r.ok(err)
}

// clean is a cycle of the cleaner. It returns the keys that it deleted.
func (r *rig) clean() (keys []string) {
	r.t.Helper()
	claim, err := r.plane.Objects.Claim(r.t.Context(), 100, time.Minute)
	r.ok(err)
	for _, object := range claim.Objects {
		keys = append(keys, object.Key)
	}
	r.remove(keys...)
	r.ok(r.plane.Objects.Confirm(r.t.Context(), keys))
	return keys
}

func (r *rig) remove(keys ...string) {
	r.t.Helper()
	_, err := r.store.Delete(r.t.Context(), keys)
	r.ok(err)
}

// edit replaces an object with what change makes of it.
func (r *rig) edit(key string, change func(data []byte) []byte) {
	r.t.Helper()
	data, err := r.store.Get(r.t.Context(), key, 0, 1<<20)
	r.ok(err)
	r.ok(r.store.Put(r.t.Context(), key, change(data)))
}

// tiny bounds put a boundary of a page or a window almost everywhere.
func tiny() bounds { return bounds{page: 2, window: 2, batches: 1} }

// check returns the findings, sorted, each as a line in which an object is "#ID".
func (r *rig) check(config Config) ([]string, adminapi.CheckSummary) {
	r.t.Helper()
	var lines []string
	config.Index = r.index()
	if config.Store == nil {
		config.Store = r.store
	}
	config.Report = func(f adminapi.Finding) error {
		line := string(f.Kind)
		if f.Object != "" {
			line += " #" + f.Object[strings.LastIndex(f.Object, "-")+1:]
		}
		if f.Partition != nil {
			line += fmt.Sprintf(" %s/%d", f.Topic, *f.Partition)
		}
		if f.Offsets != nil {
			line += fmt.Sprintf(" %d-%d", f.Offsets.First, f.Offsets.Last)
		}
		if f.DelayedID != 0 {
			line += fmt.Sprintf(" delayed %d", f.DelayedID)
		}
		lines = append(lines, line+": "+f.Detail)
		return nil
	}
	summary, err := Check(r.t.Context(), config)
	r.ok(err)
	slices.Sort(lines)
	return lines, summary
}

// expect takes the findings in order, each as its line's beginning and, after a
// "*", a part of the rest.
func (r *rig) expect(config Config, want ...string) adminapi.CheckSummary {
	r.t.Helper()
	got, summary := r.check(config)
	if !slices.EqualFunc(got, want, func(line, pattern string) bool {
		prefix, part, _ := strings.Cut(pattern, "*")
		return strings.HasPrefix(line, prefix) && strings.Contains(line, part)
	}) {
		r.t.Errorf("with bounds %+v, found:\n%s\nwant:\n%s", config.bounds, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	return summary
}

// listingStore changes what a listing says of each object, or hides it.
type listingStore struct {
	Store
	change func(*objectstore.Info) (listed bool)
}

func (s listingStore) List(ctx context.Context, prefix string) iter.Seq2[objectstore.Info, error] {
	return func(yield func(objectstore.Info, error) bool) {
		for info, err := range s.Store.List(ctx, prefix) {
			if (err != nil || s.change(&info)) && !yield(info, err) {
				return
			}
		}
	}
}

func (r *rig) index() *Index { return NewIndex(r.plane.DB, r.plane.Cluster.ID()) }
