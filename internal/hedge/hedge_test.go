package hedge

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	ms    = time.Millisecond
	quick = 50 * ms
	hung  = time.Hour
)

var errRefused = errors.New("refused")

// A reply is what the store does with one request.
type reply struct {
	after time.Duration
	err   error
}

// rig is a store in a synctest bubble that gives the scripted replies, and then the usual one.
type rig struct {
	objectstore.Store
	t       *testing.T
	hedged  objectstore.Store
	policy  *policy
	call    func(ctx context.Context, size int) error // a Put or a Get through hedged
	allow   func(context.Context) error
	running atomic.Int64

	mu       sync.Mutex
	script   []reply
	usual    func() time.Duration
	requests int
}

func (r *rig) request(ctx context.Context) error {
	r.running.Add(1)
	defer r.running.Add(-1)
	r.mu.Lock()
	r.requests++
	next := reply{after: r.usual()}
	if len(r.script) > 0 {
		next, r.script = r.script[0], r.script[1:]
	}
	r.mu.Unlock()
	select {
	case <-time.After(next.after):
		return next.err
	case <-ctx.Done():
		time.Sleep(time.Nanosecond) // so that a caller who does not wait for it returns first
		return ctx.Err()
	}
}

func (r *rig) Put(ctx context.Context, _ string, _ []byte) error { return r.request(ctx) }

func (r *rig) Get(ctx context.Context, key string, _, _ int64) ([]byte, error) {
	if err := r.request(ctx); err != nil {
		return nil, err
	}
	return []byte(key), nil
}

func always(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func withRig(t *testing.T, operation string, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, usual: always(quick), allow: func(context.Context) error { return nil }}
		var err error
		r.hedged, err = Wrap(r, Config{Gets: true, AllowPut: func(ctx context.Context, _ string) error { return r.allow(ctx) }})
		if err != nil {
			t.Fatal(err)
		}
		r.policy = r.hedged.(*store).puts
		r.call = func(ctx context.Context, size int) error { return r.hedged.Put(ctx, "key", make([]byte, size)) }
		if operation == "get" {
			r.policy = r.hedged.(*store).gets
			r.call = func(ctx context.Context, size int) error {
				data, err := r.hedged.Get(ctx, "key", 0, int64(size))
				if err == nil && string(data) != "key" {
					t.Errorf("Get returned %q", data)
				}
				return err
			}
		}
		test(t, r)
	})
}

func onBothOperations(t *testing.T, test func(*testing.T, *rig)) {
	for _, operation := range []string{"put", "get"} {
		t.Run(operation, func(t *testing.T) { withRig(t, operation, test) })
	}
}

func (r *rig) hedges() int { return int(testutil.ToFloat64(r.policy.hedges)) }

func (r *rig) timed(size int) time.Duration {
	began := time.Now()
	if err := r.call(r.t.Context(), size); err != nil {
		r.t.Error(err)
	}
	return time.Since(began).Round(ms)
}

func (r *rig) repeat(calls, size int) {
	for range calls {
		r.timed(size)
	}
}

func (r *rig) atOnce(calls, size int) (longest time.Duration) {
	took := make([]time.Duration, calls)
	var callers sync.WaitGroup
	for i := range took {
		callers.Go(func() { took[i] = r.timed(size) })
	}
	callers.Wait()
	return slices.Max(took)
}

// want makes a small call whose requests get the replies, and checks that it makes just so many.
func (r *rig) want(took time.Duration, err error, replies ...reply) {
	r.t.Helper()
	r.script = replies
	requests, hedges, began := r.requests, r.hedges(), time.Now()
	got := r.call(r.t.Context(), 1)
	if elapsed := time.Since(began).Round(ms); !errors.Is(got, err) || elapsed != took {
		r.t.Errorf("got %v after %v, want %v after %v", got, elapsed, err, took)
	}
	if n := r.running.Load(); n > 0 {
		r.t.Errorf("%d requests outlasted the call", n)
	}
	if requests, hedges = r.requests-requests, r.hedges()-hedges; requests != len(replies) || hedges != len(replies)-1 {
		r.t.Errorf("got %d requests, of which %d count as hedges; want %d", requests, hedges, len(replies))
	}
}

func TestTheFirstAnswerWins(t *testing.T) {
	const late = initialDelay + 10*ms
	for name, tt := range map[string]struct {
		replies []reply
		took    time.Duration
		err     error
	}{
		"a quick call":            {[]reply{{quick, nil}}, quick, nil},
		"a quick failure":         {[]reply{{quick, errRefused}}, quick, errRefused},
		"the first hangs":         {[]reply{{hung, nil}, {quick, nil}}, initialDelay + quick, nil},
		"the second hangs":        {[]reply{{late, nil}, {hung, nil}}, late, nil},
		"the first fails":         {[]reply{{late, errRefused}, {quick, nil}}, initialDelay + quick, nil},
		"the second fails":        {[]reply{{time.Second, nil}, {quick, errRefused}}, time.Second, nil},
		"both fail":               {[]reply{{time.Second, errRefused}, {quick, errors.New("other")}}, time.Second, errRefused},
		"the object is not there": {[]reply{{hung, nil}, {quick, objectstore.ErrNotFound}}, initialDelay + quick, objectstore.ErrNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			onBothOperations(t, func(_ *testing.T, r *rig) { r.want(tt.took, tt.err, tt.replies...) })
		})
	}
}

func TestADeadlineEndsAllRequests(t *testing.T) {
	onBothOperations(t, func(t *testing.T, r *rig) {
		r.usual = always(hung)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		want := map[*policy]int{r.hedged.(*store).puts: 2, r.hedged.(*store).gets: 3}[r.policy]
		if err := r.call(ctx, 1); !errors.Is(err, context.DeadlineExceeded) || r.requests != want || r.running.Load() != 0 {
			t.Errorf("got %v after %d requests, of which %d still run", err, r.requests, r.running.Load())
		}
	})
}

func TestAGetWhoseHedgeIsSlowTooGetsOneMore(t *testing.T) {
	withRig(t, "get", func(_ *testing.T, r *rig) {
		r.repeat(100, 1)
		r.want(2*minDelay+quick, nil, reply{after: hung}, reply{after: hung}, reply{after: quick})
		r.want(time.Second, nil, reply{after: time.Second}, reply{after: hung}, reply{after: hung})
	})
}

func TestATailIsCutWithinTheBudget(t *testing.T) {
	onBothOperations(t, func(t *testing.T, r *rig) {
		const calls = 2000
		r.usual = testenv.Latency{Min: 30 * ms, Max: 100 * ms, TailShare: 0.01, TailMin: time.Second, TailMax: 5 * time.Second}.Seeded(1)
		slow := 0
		for range calls {
			if r.timed(1) > 250*ms {
				slow++
			}
		}
		// Only a call whose hedge is in the tail too stays slow.
		if hedges := r.hedges(); slow > 2 || hedges < calls/200 || hedges > calls/50 {
			t.Errorf("%d calls were slow and %d were hedged, want about 0 and %d", slow, hedges, calls/100)
		}
	})
}

func TestABurstHasHedgesForItsTail(t *testing.T) {
	withRig(t, "get", func(t *testing.T, r *rig) {
		r.script = slices.Repeat([]reply{{after: hung}}, 10)
		if longest := r.atOnce(500, 1); longest != initialDelay+quick || r.hedges() != 10 {
			t.Errorf("the longest call took %v, with %d hedges", longest, r.hedges())
		}
	})
}

func TestTheDelayFollowsRecentCallsOfTheSameSize(t *testing.T) {
	withRig(t, "get", func(t *testing.T, r *rig) {
		r.usual = always(time.Second)
		r.repeat(window, 8<<20)
		for _, usual := range []time.Duration{200 * ms, 2 * time.Second, 80 * ms} {
			r.usual = always(usual)
			r.repeat(window, 1)
			r.want(usual*3/2+quick, nil, reply{after: hung}, reply{after: quick})
		}
		hedges := r.hedges()
		r.usual = always(time.Second)
		r.repeat(10, 8<<20)
		if r.hedges() != hedges {
			t.Error("large calls of their usual length were hedged")
		}
	})
}

func TestASlowStoreGetsFewHedges(t *testing.T) {
	for name, tt := range map[string]struct {
		latency time.Duration
		most    int
	}{
		"until the delay has risen": {2 * time.Second, 10},
		"beyond the longest delay":  {8 * time.Second, 50},
	} {
		t.Run(name, func(t *testing.T) {
			onBothOperations(t, func(t *testing.T, r *rig) {
				r.repeat(window, 1)
				r.usual = always(tt.latency)
				r.repeat(1000, 1)
				if r.hedges() > tt.most {
					t.Errorf("got %d hedges in 1000 calls, want at most %d", r.hedges(), tt.most)
				}
			})
		})
	}
}

func TestAStallAfterAQuietTimeGetsFewHedges(t *testing.T) {
	withRig(t, "get", func(t *testing.T, r *rig) {
		r.repeat(2000, 1)
		r.usual = always(5 * time.Second)
		if r.atOnce(500, 1); r.hedges() != maxTokens/hedgeCost {
			t.Errorf("got %d hedges, want %d", r.hedges(), maxTokens/hedgeCost)
		}
	})
}

func TestAFailurePausesHedges(t *testing.T) {
	onBothOperations(t, func(_ *testing.T, r *rig) {
		r.want(quick, errRefused, reply{quick, errRefused})
		r.want(time.Second, nil, reply{after: time.Second})
		r.want(initialDelay+stuckAfter+quick, nil, reply{after: hung}, reply{after: quick})
	})
}

func TestAHungCallIsHedgedWhenSlowOnesHaveSpentTheirBudget(t *testing.T) {
	onBothOperations(t, func(_ *testing.T, r *rig) {
		r.usual = always(time.Second)
		r.atOnce(10, 1<<20)
		r.want(time.Second, nil, reply{after: time.Second})
		r.want(initialDelay+stuckAfter+quick, nil, reply{after: hung}, reply{after: quick})
	})
}

func TestHedgesHoldLimitedMemory(t *testing.T) {
	for size, want := range map[int]int{maxBytesInFlight / 2: 2, 4 * maxBytesInFlight: 1} {
		withRig(t, "get", func(t *testing.T, r *rig) {
			r.usual = always(time.Minute)
			if r.atOnce(100, size); r.hedges() != want || r.policy.bytesInFlight != 0 {
				t.Errorf("got %d hedges of %d bytes, want %d; %d bytes are left in flight", r.hedges(), size, want, r.policy.bytesInFlight)
			}
		})
	}
}

func TestASecondPutWaitsUntilItIsAllowed(t *testing.T) {
	withRig(t, "put", func(_ *testing.T, r *rig) {
		r.allow = func(context.Context) error { return errRefused }
		r.want(time.Second, nil, reply{after: time.Second})

		r.allow = func(ctx context.Context) error { <-ctx.Done(); return nil }
		r.want(time.Second, nil, reply{after: time.Second})

		r.allow = func(context.Context) error { time.Sleep(20 * ms); return nil }
		r.want(initialDelay+20*ms+quick, nil, reply{after: hung}, reply{after: quick})
	})
}

func TestAPutFailsIfItsOtherRequestRanPastTheDeadline(t *testing.T) {
	withRig(t, "put", func(t *testing.T, r *rig) {
		r.script = []reply{{after: hung}, {after: quick}}
		if err := r.call(earlyDeadline{t.Context()}, 1); !errors.Is(err, context.DeadlineExceeded) || r.requests != 2 {
			t.Errorf("got %v after %d requests", err, r.requests)
		}
	})
}

// earlyDeadline is a context after a freeze: its deadline has passed, and its timer has yet to fire.
type earlyDeadline struct{ context.Context }

func (earlyDeadline) Deadline() (time.Time, bool) { return time.Now().Add(-time.Second), true }
