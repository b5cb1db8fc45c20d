package writer

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/intake"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore/dirstore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const interval = 250 * time.Millisecond

var errInjected = errors.New("injected fault")

// A fault stands in for the nth call of a method, counted from 1. It may make
// the real call.
type fault func(ctx context.Context, n int, call func(context.Context) error) error

// A rig is a writer on real stores, in a synctest bubble. Tests set its faults
// before their first append.
type rig struct {
	*Writer
	t     *testing.T
	plane *metastore.Store
	store *dirstore.Store
	topic meta.Topic // of two partitions
	logs  testenv.Logs
	began time.Time
	ended chan struct{} // frees the calls that a failed test left held

	onReserve, onPut, onCommit, onAbandon fault
	rowTTL                                time.Duration // replaces the times that the writer asks for

	mu    sync.Mutex
	calls map[string][]time.Duration // when each method was called
}

func withRig(t *testing.T, config Config, test func(*testing.T, *rig)) {
	now := time.Now()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(now)) // the bubble's clock must agree with the database's
		r := &rig{t: t, began: time.Now(), ended: make(chan struct{}), calls: make(map[string][]time.Duration)}
		var err error
		r.plane, err = metastore.Open(t.Context(), metastore.Config{DSN: filepath.Join(t.TempDir(), "ebb.db"), CleanerGrace: time.Millisecond})
		r.must(err)
		defer r.plane.Close()
		r.store, err = dirstore.Open(t.TempDir())
		r.must(err)
		r.topic = r.createTopic("events")
		config.Objects, config.Store, config.Logger = r, r, r.logs.Logger()
		r.Writer = New(config)
		defer r.Close(context.Background())
		defer close(r.ended)
		test(t, r)
	})
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) createTopic(name string) meta.Topic {
	topic, err := r.plane.Topics.Create(r.t.Context(), meta.NewTopic{Name: name, Partitions: 2, ReplicationFactor: 1})
	r.must(err)
	return topic
}

func (r *rig) call(ctx context.Context, method string, f fault, call func(context.Context) error) error {
	r.mu.Lock()
	r.calls[method] = append(r.calls[method], time.Since(r.began))
	n := len(r.calls[method])
	r.mu.Unlock()
	if f == nil {
		return call(ctx)
	}
	return f(ctx, n, call)
}

func (r *rig) Reserve(ctx context.Context, ttl time.Duration) (object meta.Object, err error) {
	if r.rowTTL > 0 {
		ttl = r.rowTTL
	}
	err = r.call(ctx, "reserve", r.onReserve, func(ctx context.Context) (err error) {
		object, err = r.plane.Objects.Reserve(ctx, ttl)
		return err
	})
	return object, err
}

func (r *rig) Put(ctx context.Context, key string, data []byte) error {
	return r.call(ctx, "put", r.onPut, func(ctx context.Context) error { return r.store.Put(ctx, key, data) })
}

func (r *rig) Commit(ctx context.Context, object meta.Object, size int, batches []meta.Batch) (c meta.Committed, err error) {
	err = r.call(ctx, "commit", r.onCommit, func(ctx context.Context) (err error) {
		c, err = r.plane.Objects.Commit(ctx, object, size, batches)
		return err
	})
	return c, err
}

func (r *rig) Abandon(ctx context.Context, object meta.Object, after time.Duration) error {
	if after < r.config.UploadTTL/2 {
		r.t.Errorf("an abandoned object may go after %v, while its upload can still finish", after)
	}
	if r.rowTTL > 0 {
		after = r.rowTTL
	}
	return r.call(ctx, "abandon", r.onAbandon, func(ctx context.Context) error { return r.plane.Objects.Abandon(ctx, object, after) })
}

// holdFirst delays the first call until release is closed, and then fails it
// with err, if that is set. It goes on whatever became of its context.
func (r *rig) holdFirst(release <-chan struct{}, err error) fault {
	return func(ctx context.Context, n int, call func(context.Context) error) error {
		if n == 1 {
			select {
			case <-release:
			case <-r.ended:
			}
			if err != nil {
				return err
			}
		}
		return call(context.WithoutCancel(ctx))
	}
}

func hang(ctx context.Context, _ int, _ func(context.Context) error) error {
	<-ctx.Done()
	return ctx.Err()
}

// advanceTime moves the bubble's clock on by d, and waits until the writer is idle.
func advanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) to(partition int32, b batch.Batch) Append {
	return Append{Topic: r.topic.Name, TopicID: r.topic.UUID, Partition: partition, Log: r.topic.Logs[partition], Batch: intake.Batch{Batch: b}}
}

// send appends one batch to partition 0, and lets the writer act on it.
func (r *rig) send(s *Stream, b batch.Batch) *Pending {
	defer synctest.Wait()
	return s.Append(r.t.Context(), []Append{r.to(0, b)})
}

func (r *rig) values(values ...string) batch.Batch {
	return batchtest.Parse(r.t, batchtest.Values(values...))
}

func (r *rig) newProducer() int64 {
	id, err := r.plane.Cluster.NewProducerID(r.t.Context())
	r.must(err)
	return id
}

// sequenced returns an idempotent batch whose values are its sequence numbers.
func (r *rig) sequenced(producer int64, first, last int) batch.Batch {
	b := batchtest.Values(numbers(first, last)...)
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = producer, 0, int32(first)
	return batchtest.Parse(r.t, b)
}

func numbers(first, last int) []string {
	var all []string
	for i := first; i <= last; i++ {
		all = append(all, strconv.Itoa(i))
	}
	return all
}

func (r *rig) wantOffsets(p *Pending, want ...int64) {
	r.t.Helper()
	outcomes := p.Wait(r.t.Context())
	if !slices.EqualFunc(outcomes, want, func(o meta.Outcome, offset int64) bool { return o.Err == nil && o.Offset == offset }) {
		r.t.Fatalf("got %+v, want the offsets %v", outcomes, want)
	}
}

func (r *rig) wantError(p *Pending, want error) {
	r.t.Helper()
	if o := p.Wait(r.t.Context())[0]; !errors.Is(o.Err, want) || o.Offset != -1 {
		r.t.Fatalf("got %+v, want offset -1 and %v", o, want)
	}
}

func (r *rig) wantCalls(method string, at ...time.Duration) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := r.calls[method]; !slices.Equal(got, at) {
		r.t.Fatalf("%s was called at %v, want %v", method, got, at)
	}
}

func (r *rig) wantNoWarnings() {
	r.t.Helper()
	if lines := r.logs.AtLeast(slog.LevelWarn); len(lines) > 0 {
		r.t.Errorf("logged %q", lines)
	}
}

// stored reads a partition's values as a reader would find them.
func (r *rig) stored(partition int) []string {
	spans, err := r.plane.Logs.Locate(r.t.Context(), []meta.Range{{Log: r.topic.Logs[partition], MaxBytes: 1 << 30}})
	r.must(err)
	var values []string
	for _, e := range spans[0].Extents {
		data, err := r.store.Get(r.t.Context(), e.Object.Key, int64(e.Position), int64(e.Size))
		r.must(err)
		for b := range batch.All(data) {
			for _, record := range batchtest.Consume(r.t, b.AppendTo(nil)) {
				values = append(values, string(record.Value))
			}
		}
	}
	return values
}

func (r *rig) wantStored(partition int, want ...string) {
	r.t.Helper()
	if got := r.stored(partition); !slices.Equal(got, want) {
		r.t.Fatalf("partition %d holds %q, want %q", partition, got, want)
	}
}

// cleanOne does the cleaner's work, once exactly one object is due.
func (r *rig) cleanOne() {
	r.t.Helper()
	var keys []string
	testenv.Eventually(r.t, "an object to be due for deletion", func() bool {
		claim, err := r.plane.Objects.Claim(r.t.Context(), 100, time.Minute)
		r.must(err)
		for _, object := range claim.Objects {
			keys = append(keys, object.Key)
		}
		return len(keys) > 0
	})
	if len(keys) > 1 {
		r.t.Fatalf("%q are due for deletion, want one object", keys)
	}
	_, err := r.store.Delete(r.t.Context(), keys)
	r.must(err)
	r.must(r.plane.Objects.Confirm(r.t.Context(), keys))
}

func (r *rig) wantObjects(want int) {
	r.t.Helper()
	got := 0
	for _, err := range r.store.List(r.t.Context(), "") {
		r.must(err)
		got++
	}
	if got != want {
		r.t.Fatalf("the store holds %d objects, want %d", got, want)
	}
}

func isAnswered(p *Pending) bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}
