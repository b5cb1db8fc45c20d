package reader

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/intake"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/internal/writer"
	"github.com/ebbstream/ebb/objectstore/dirstore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const plenty = 1 << 20

var errInjected = errors.New("injected fault")

// A rig is a reader and a writer on real stores, in a synctest bubble. The writer
// is another broker's unless local is set.
type rig struct {
	*Reader
	t      *testing.T
	plane  *metastore.Store
	store  *dirstore.Store
	stream *writer.Stream
	topic  meta.Topic // of three partitions
	logs   testenv.Logs

	local, logAppendTime bool
	written              []meta.Extent // by the last write
	object               []byte        // of the last write

	beforeGet   func(ctx context.Context, key string) error
	afterLocate func() error

	gets, gotBytes, locates, locateCalls, polls, polledLogs atomic.Int64
	failPolls                                               atomic.Bool
}

func withRig(t *testing.T, config Config, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		var err error
		r.plane, err = metastore.Open(t.Context(), metastore.Config{DSN: filepath.Join(t.TempDir(), "ebb.db")})
		r.must(err)
		defer r.plane.Close()
		r.store, err = dirstore.Open(t.TempDir())
		r.must(err)
		r.topic, err = r.plane.Topics.Create(t.Context(), meta.NewTopic{Name: "events", Partitions: 3, ReplicationFactor: 1})
		r.must(err)

		config.Logs, config.Store, config.Logger = spiedLogs{r.plane.Logs, r}, r, r.logs.Logger()
		r.Reader = New(config)
		defer r.Close()
		w := writer.New(writer.Config{Objects: r.plane.Objects, Store: r.store, OnCommit: r.onCommit})
		defer w.Close(context.Background())
		w.Drain() // so that a write takes no time
		r.stream = w.NewStream()
		test(t, r)
	})
}

func (r *rig) onCommit(object []byte, extents []meta.Extent) {
	r.object, r.written = object, extents
	if r.local {
		r.Committed(object, extents)
	}
}

func (r *rig) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	r.gets.Add(1)
	r.gotBytes.Add(length)
	if r.beforeGet != nil {
		if err := r.beforeGet(ctx, key); err != nil {
			return nil, err
		}
	}
	return r.store.Get(ctx, key, offset, length)
}

type spiedLogs struct {
	*metastore.Logs
	rig *rig
}

func (s spiedLogs) LocateAll(ctx context.Context, lookups []meta.Lookup) ([][]meta.Span, error) {
	s.rig.locates.Add(int64(len(lookups)))
	s.rig.locateCalls.Add(1)
	spans, err := s.Logs.LocateAll(ctx, lookups)
	if err == nil && s.rig.afterLocate != nil {
		err = s.rig.afterLocate()
	}
	return spans, err
}

func (s spiedLogs) Bounds(ctx context.Context, logs []meta.LogID) (map[meta.LogID]meta.Bounds, error) {
	s.rig.polls.Add(1)
	s.rig.polledLogs.Add(int64(len(logs)))
	return s.Logs.Bounds(ctx, logs)
}

func (s spiedLogs) BoundsChecksums(ctx context.Context, ranges []meta.LogIDRange) ([]int64, error) {
	if s.rig.polls.Add(1); s.rig.failPolls.Load() {
		return nil, errInjected
	}
	return s.Logs.BoundsChecksums(ctx, ranges)
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// writeAll commits one object, with the batches of each partition in turn.
func (r *rig) writeAll(partitions ...[]kmsg.RecordBatch) {
	var appends []writer.Append
	for p, batches := range partitions {
		for _, b := range batches {
			appends = append(appends, writer.Append{
				Topic: r.topic.Name, TopicID: r.topic.UUID, Partition: int32(p), Log: r.topic.Logs[p],
				LogAppendTime: r.logAppendTime, Batch: intake.Batch{Batch: batchtest.Parse(r.t, b)},
			})
		}
	}
	for _, o := range r.stream.Append(r.t.Context(), appends).Wait(r.t.Context()) {
		r.must(o.Err)
	}
}

// write commits one object with one extent.
func (r *rig) write(partition int, batches ...kmsg.RecordBatch) {
	r.writeAll(append(make([][]kmsg.RecordBatch, partition), batches)...)
}

// pairs returns n batches of two records and pairSize bytes each.
func pairs(n int) []kmsg.RecordBatch {
	return slices.Repeat([]kmsg.RecordBatch{batchtest.Values("0123456789ab", "0123456789abc")}, n)
}

const pairSize = 100

func (r *rig) trim(before int64) {
	_, err := r.plane.Logs.DeleteRecords(r.t.Context(), r.topic.Logs[0], before)
	r.must(err)
}

func (r *rig) remove(e meta.Extent) {
	_, err := r.store.Delete(r.t.Context(), []string{e.Object.Key})
	r.must(err)
}

// from returns a request for the first partitions, from these offsets.
func (r *rig) from(offsets ...int64) Request {
	req := Request{MinBytes: 1, MaxBytes: plenty}
	for p, offset := range offsets {
		req.Ranges = append(req.Ranges, meta.Range{Log: r.topic.Logs[p], Offset: offset, MaxBytes: plenty})
	}
	return req
}

func (r *rig) fetch(req Request) []Result { return r.Fetch(r.t.Context(), req) }

// begin starts a fetch and lets it run until it blocks.
func (r *rig) begin(ctx context.Context, req Request) <-chan []Result {
	answer := make(chan []Result, 1)
	go func() { answer <- r.Fetch(ctx, req) }()
	synctest.Wait()
	return answer
}

// wantRecords checks that a result holds just the offsets from first up to end.
func (r *rig) wantRecords(result Result, first, end int64) {
	r.t.Helper()
	r.must(result.Err)
	var got, want []int64
	for _, record := range batchtest.Consume(r.t, result.Records.AppendTo(nil)) {
		got = append(got, record.Offset)
	}
	for offset := first; offset < end; offset++ {
		want = append(want, offset)
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("got the offsets %v, want %v", got, want)
	}
}

func (r *rig) wantError(result Result, want error) {
	r.t.Helper()
	if !errors.Is(result.Err, want) || len(result.Records) > 0 {
		r.t.Fatalf("got %+v, want empty records and %v", result, want)
	}
}

func (r *rig) wantCount(what string, counter *atomic.Int64, want int64) {
	r.t.Helper()
	if got := counter.Load(); got != want {
		r.t.Fatalf("%d %s, want %d", got, what, want)
	}
}
