package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/builtin"
	"github.com/ebbstream/ebb/internal/fence"
	"github.com/ebbstream/ebb/internal/hedge"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/reader"
	"github.com/ebbstream/ebb/internal/rewrite"
	"github.com/ebbstream/ebb/internal/transactions"
	"github.com/ebbstream/ebb/internal/writer"
	"github.com/ebbstream/ebb/scheduler"
)

const (
	uploadTTL    = time.Minute
	mergeDelay   = 10 * time.Second
	cleanerGrace = time.Second
)

func metastoreConfig() metastore.Config {
	return metastore.Config{CleanerGrace: cleanerGrace, MergeDelay: mergeDelay, ProducerExpiry: 30 * 24 * time.Hour}
}

// tuning differs from run to run. Small limits make a little work take many steps.
type tuning struct {
	mergeMemory, compactionMemory, cacheBytes int64
	jobBatch                                  int
}

func (s *simulation) drawTuning() tuning {
	return tuning{
		mergeMemory: oneOf[int64](s, 256<<10, rewrite.DefaultMemory), compactionMemory: oneOf[int64](s, 600, 20_000, rewrite.MinMemory),
		cacheBytes: oneOf[int64](s, 4<<10, 1<<20), jobBatch: oneOf(s, 3, 100),
	}
}

// A process is one run of a broker or of a restore.
type process struct {
	name   string
	calls  *calls
	ctx    context.Context // ends when it crashes
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	closes []func() // in the order in which its parts were opened

	frozenUntil time.Time
	sparedUntil time.Time // it meets no fault before
}

func (s *simulation) newProcess(name string) *process {
	p := &process{name: name, calls: &s.calls}
	p.ctx, p.cancel = context.WithCancel(s.t.Context())
	s.processes = append(s.processes, p)
	return p
}

func (p *process) isSpared() bool { return time.Now().Before(p.sparedUntil) }

func (p *process) call(c *call) error {
	if p.ctx.Err() != nil {
		return errCrashed
	}
	if err := c.ctx.Err(); err != nil {
		return err
	}
	c.from = p
	return p.calls.make(c)
}

// crash cuts a process off from the stores. Then its parts are closed, only to end their goroutines.
func (s *simulation) crash(p *process) {
	s.processes = remove(s.processes, p)
	if i := slices.IndexFunc(s.brokers[:], func(b *broker) bool { return b != nil && b.process == p }); i >= 0 {
		s.brokers[i] = nil
	}
	p.cancel()
	s.calls.admit()
	for _, c := range slices.Clone(s.calls.waiting) {
		if c.from == p {
			s.calls.answer(c, errCrashed)
		}
	}
	s.running.Go(func() {
		p.tasks.Wait()
		for _, closePart := range slices.Backward(p.closes) {
			closePart()
		}
	})
}

func (s *simulation) crashAll() {
	for len(s.processes) > 0 {
		s.crash(s.processes[0])
	}
}

// A broker has the parts of package broker's that use the stores.
type broker struct {
	*process
	serving bool

	plane        *metastore.Store
	writer       *writer.Writer
	reader       *reader.Reader
	transactions *transactions.Coordinator
	jobs         *scheduler.Scheduler
}

func (s *simulation) startBroker(i int) {
	name := fmt.Sprint("broker ", i)
	if s.isRunning("the start of " + name) {
		return
	}
	b := &broker{process: s.newProcess(name)}
	s.brokers[i] = b
	s.start("the start of "+name, b.process, func(ctx context.Context) func() {
		err := b.open(ctx, s.cluster, s.tuning)
		return func() {
			if b.serving = err == nil; err != nil {
				s.mustBeAFault(err)
				s.crash(b.process)
			}
		}
	})
}

func (b *broker) open(ctx context.Context, c *cluster, t tuning) (err error) {
	logger, metrics := slog.New(slog.DiscardHandler), prometheus.NewRegistry()
	if b.plane, err = metastore.New(ctx, c.db.Intercept(b.roundTrip), metastoreConfig()); err != nil {
		return err
	}
	remote := remoteBucket{b.process, c}
	f, err := fence.Start(ctx, fence.Config{ControlPlane: b.plane, Objects: remote, UploadTTL: uploadTTL, Forget: func() {}, Logger: logger})
	if err != nil {
		return err
	}
	b.closes = append(b.closes, func() { f.Close(ctx) })
	hedged, err := hedge.Wrap(remote, hedge.Config{Gets: true, AllowPut: b.plane.Objects.AllowSecondUpload})
	if err != nil {
		return err
	}
	objects := staggered{hedged}

	b.reader = reader.New(reader.Config{Logs: b.plane.Logs, Store: objects, CacheBytes: t.cacheBytes, Logger: logger})
	b.writer = writer.New(writer.Config{
		Objects: b.plane.Objects, Store: objects, OnCommit: b.reader.Committed, FlushInterval: 5 * time.Millisecond, UploadTTL: uploadTTL, Logger: logger,
	})
	b.transactions = transactions.New(transactions.Config{Store: b.plane.Transactions, Writable: f.Writable, OnEnd: b.reader.Changed, Logger: logger})
	b.closes = append(b.closes, b.reader.Close, func() { _ = b.writer.Close(ctx) }, b.transactions.Close)

	newMerger := func(memory int64) *rewrite.Merger {
		return rewrite.NewMerger(rewrite.Config{
			Index: b.plane.Rewrites, Objects: b.plane.Objects, Store: objects, Owns: f.Owns, Delay: mergeDelay, Memory: memory, UploadTTL: uploadTTL,
		})
	}
	parts := builtin.Parts{
		DB: b.plane.DB, Retention: b.plane.Retention, DeleteQueue: f.DeleteQueue(), Expiry: b.plane.Expiry, Delayed: b.plane.Delayed,
		Rewrites: newMerger(t.mergeMemory), Compactions: rewrite.NewCompactor(newMerger(t.compactionMemory), b.plane.Compactions),
		ObjectStore: objects, Metrics: metrics,
		RetentionInterval: time.Second, RetentionMaxPartitions: t.jobBatch, CleanerMaxObjects: t.jobBatch, SweeperBatchSize: t.jobBatch,
	}
	var specs []scheduler.Spec
	for _, job := range builtin.Jobs() {
		built, err := job.New(parts)
		if err != nil {
			return err
		}
		specs = append(specs, built.Spec())
	}
	// The scheduler is not started, so a job runs only when the simulation asks for it.
	if b.jobs, err = scheduler.New(scheduler.Config{Logger: logger}, specs...); err != nil {
		return err
	}
	b.closes = append(b.closes, func() { _ = b.jobs.Shutdown(context.Background()) })
	return nil
}

func (s *simulation) runJob(b *broker) {
	name := oneOf(s, append(builtin.Names(), "retention", "merger", "merger", "compactor")...)
	s.startJob(b, name, func(_ scheduler.Result, err error) { s.mustBeAFault(err, meta.ErrReservationLost) })
}

func (s *simulation) startJob(b *broker, name string, then func(scheduler.Result, error)) {
	s.start(name+" on "+b.name, b.process, func(ctx context.Context) func() {
		result, err := b.jobs.RunNow(ctx, name)
		return func() {
			if b.ctx.Err() == nil {
				s.tracef("%s: %s ends with %+v (failed: %t)", b.name, name, result, err != nil)
				s.counts["items of the job "+name] += result.Items
				then(result, err)
			}
		}
	})
}

// mustBeAFault fails for an error that neither a fault explains, nor one of some others.
func (s *simulation) mustBeAFault(err error, others ...error) {
	s.t.Helper()
	causes := append([]error{errInjected, errCrashed, context.Canceled, context.DeadlineExceeded}, others...)
	if !slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) }) {
		s.must(err)
	}
}
