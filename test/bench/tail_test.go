package bench

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/internal/hedge"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/s3store"
	"github.com/ebbstream/ebb/test/harness"
)

// tailedProducer writes to a broker of its own, whose store has the latency of steadyS3.
type tailedProducer struct {
	stream
	broker  *harness.Broker
	uploads atomic.Int64
}

// startTailedProducer adds tail(n) to the latency of the nth upload.
func startTailedProducer(b *testing.B, tail func(n int64) time.Duration) *tailedProducer {
	p, s := &tailedProducer{}, distantStack(b, steadyS3(), nearDatabase)
	slow := testenv.DelayS3(s.IsUpload, func() time.Duration { return tail(p.uploads.Add(1)) })
	s.Flags = append(s.Flags, "--object-store", testenv.ProxyS3(b, delayed(b, s.Store, steadyS3()), slow.Wrap))
	p.broker = startWithDefaults(s)
	p.stream = newTopicStream(b, p.broker.Kafka, kgo.ProducerLinger(0))
	b.Cleanup(p.close)
	harness.Must(b, p.client.ProduceSync(harness.Context(b), kgo.StringRecord("first")).FirstErr())
	return p
}

// latencies sends a record every 10 ms, and returns the sorted times until each was acknowledged.
func (p *tailedProducer) latencies(length time.Duration) []time.Duration {
	const every = 10 * time.Millisecond
	took := make([]time.Duration, length/every)
	var pending sync.WaitGroup
	began := time.Now()
	for i := range took {
		due := began.Add(time.Duration(i) * every)
		time.Sleep(time.Until(due))
		pending.Add(1)
		p.client.Produce(p.b.Context(), &kgo.Record{Value: make([]byte, streamRecordSize)}, func(_ *kgo.Record, err error) {
			defer pending.Done()
			if took[i] = time.Since(due); err != nil {
				p.b.Error(err)
			}
		})
	}
	pending.Wait()
	slices.Sort(took)
	return took
}

func quantileMs(sorted []time.Duration, q float64) float64 {
	return sorted[int(q*float64(len(sorted)-1))].Seconds() * 1000
}

// BenchmarkAimProduceWithATail runs two brokers side by side. For one of them every hundredth
// upload takes 1 to 5 s, so that each iteration, of about a hundred uploads, meets the tail once.
func BenchmarkAimProduceWithATail(b *testing.B) {
	s3 := realS3()
	quiet := startTailedProducer(b, func(int64) time.Duration { return 0 })
	tailed := startTailedProducer(b, func(n int64) time.Duration {
		if n%100 != 50 {
			return 0
		}
		return s3.TailMin + rand.N(s3.TailMax-s3.TailMin)
	})
	const hedges = `ebb_objectstore_hedges_total{operation="put"}`
	length, results := 25*time.Second*time.Duration(*benchScale), samples{}
	for b.Loop() {
		uploads, hedged := tailed.uploads.Load(), tailed.broker.Metric(hedges)
		var baseline []time.Duration
		var beside sync.WaitGroup
		beside.Go(func() { baseline = quiet.latencies(length) })
		took := tailed.latencies(length)
		beside.Wait()
		hedged = tailed.broker.Metric(hedges) - hedged
		results.add("quiet-p99-ms", quantileMs(baseline, 0.99))
		results.add("tail-p99-ms", quantileMs(took, 0.99))
		results.add("tail/quiet", quantileMs(took, 0.99)/quantileMs(baseline, 0.99))
		results.add("extra-PUTs-%", 100*hedged/(float64(tailed.uploads.Load()-uploads)-hedged))
	}
	results.report(b)
}

// BenchmarkAimProduceWithAHungUpload gives the longest wait of a producer while one PUT is never answered.
func BenchmarkAimProduceWithAHungUpload(b *testing.B) {
	var hang atomic.Bool
	p, results := startTailedProducer(b, func(int64) time.Duration {
		if hang.Swap(false) {
			return time.Hour
		}
		return 0
	}), samples{}
	for b.Loop() {
		quiet := quantileMs(p.latencies(2*time.Second), 1)
		hang.Store(true)
		hung := quantileMs(p.latencies(2*time.Second), 1)
		harness.WantEqual(b, "no upload hung", hang.Load(), false)
		results.add("longest-ms", hung)
		results.add("hung/quiet", hung/quiet)
	}
	results.report(b)
}

// BenchmarkAimGetsWithATail makes small GETs, 50 at a time, with and without hedges.
func BenchmarkAimGetsWithATail(b *testing.B) {
	gets, results := 2000**benchScale, samples{}
	var requests atomic.Int64
	count := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			next.ServeHTTP(w, r)
		})
	}
	bare, err := s3store.Open(b.Context(), testenv.ProxyS3(b, delayed(b, testenv.S3(b), realS3()), count))
	harness.Must(b, err)
	defer bare.Close()
	harness.Must(b, bare.Put(b.Context(), "small", make([]byte, 1<<10)))
	hedged, err := hedge.Wrap(bare, hedge.Config{Gets: true})
	harness.Must(b, err)

	measure := func(store objectstore.Store) float64 {
		took := make([]time.Duration, gets)
		var calls errgroup.Group
		calls.SetLimit(50)
		for i := range took {
			calls.Go(func() error {
				began := time.Now()
				_, err := store.Get(b.Context(), "small", 0, 1<<10)
				took[i] = time.Since(began)
				return err
			})
		}
		harness.Must(b, calls.Wait())
		slices.Sort(took)
		return quantileMs(took, 0.999)
	}
	for b.Loop() {
		results.add("bare-p99.9-ms", measure(bare))
		before := requests.Load()
		results.add("hedged-p99.9-ms", measure(hedged))
		results.add("extra-GETs-%", 100*(float64(requests.Load()-before)/float64(gets)-1))
	}
	results.report(b)
}
