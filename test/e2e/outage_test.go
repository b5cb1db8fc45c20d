package e2e

import (
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// newFailingRoute is a way to the bucket on which requests can fail without reaching it.
type failingRoute struct {
	url   string
	fault atomic.Pointer[routeFault]
}

type routeFault struct {
	match  func(*http.Request) bool
	handle http.HandlerFunc
}

func newFailingRoute(s *harness.Stack) *failingRoute {
	store := &failingRoute{}
	store.url = testenv.ProxyS3(s.T, s.Store, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if fault := store.fault.Load(); fault != nil && fault.match(r) {
				fault.handle(w, r)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	return store
}

func (f *failingRoute) fail(match func(*http.Request) bool, handle http.HandlerFunc) {
	f.fault.Store(&routeFault{match, handle})
}

// resume serves new requests. Those that hang go on hanging.
func (f *failingRoute) resume() { f.fault.Store(nil) }

func anyRequest(*http.Request) bool { return true }

func dropConnection(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func neverAnswer(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // only then does the server notice that the client has gone
	<-r.Context().Done()
}

func TestBrokerAndClientsRideOutAnOutage(t *testing.T) {
	t.Parallel()
	type outage func(*testenv.PostgresProxy, *failingRoute)
	allAtOnce(t, map[string]outage{
		"database refuses":   func(database *testenv.PostgresProxy, _ *failingRoute) { database.Refuse() },
		"database is silent": func(database *testenv.PostgresProxy, _ *failingRoute) { database.Freeze() },
		"store refuses":      func(_ *testenv.PostgresProxy, store *failingRoute) { store.fail(anyRequest, dropConnection) },
		"store is silent":    func(_ *testenv.PostgresProxy, store *failingRoute) { store.fail(anyRequest, neverAnswer) },
	}, func(t *testing.T, begin outage) {
		s := harness.SharedStack(t)
		loader := s.Start()
		fillPartitions(loader, "uncached", 1, 1)
		loader.CreateTopic("flooded", 1)
		loader.CreateTopic("piped", 1)
		loader.CreateTopic(trafficTopic, trafficPartitions)
		loader.Stop()

		database, store := s.ProxyDatabase(), newFailingRoute(s)
		b := s.Start("--object-store", store.url, "--flush-interval=250ms", "--buffer-size=8MiB")
		seeds := []string{b.Kafka}
		readers := []*tally{consumeWithSarama(t, "sarama", seeds), consumeWithKcat(b, "kcat"), consumeWithFranz(t, "franz", true, seeds).tally}
		producers := []*steadyProducer{produceWithFranz(t, "franz", seeds), produceWithSarama(t, "sarama", seeds)}
		writing, reading := newDirectClient(b), newDirectClient(b)
		writing.members() // which has the broker learn of every topic
		awaitFlow(producers, readers...)

		begin(database, store)
		piped := b.Kcat("-E", "-P", "-t", "piped", "-X", "enable.idempotence=true").WithInput("one\ntwo\n").Start(t)
		var asking sync.WaitGroup
		asking.Go(func() { wantRetriable(t, "produce", writing.produce("flooded", 1, "refused")) })
		asking.Go(func() { wantRetriable(t, "fetch", reading.fetch("uncached")) })
		awaitReadiness(b, false)
		status, _, err := b.Get("/healthz")
		harness.Must(t, err)
		harness.WantEqual(t, "status of /healthz", status, http.StatusOK)
		wantBoundedUnderAFlood(t, b)
		asking.Wait()
		if store.fault.Load() == nil {
			session := s.PostgresConn()
			testenv.Eventually(t, "the outage to outlast the broker's lease", func() bool {
				return harness.QueryInt(t, session, "SELECT count(*) FROM brokers WHERE expires_at > extract(epoch FROM now()) * 1000") == 0
			})
		}

		database.Resume() // what it held back arrives late
		store.resume()
		harness.WantEqual(t, "brokers in the first metadata", writing.members(), 1)
		awaitReadiness(b, true)
		awaitFlow(producers, readers...)
		endTraffic(producers, readers...)
		piped.WantExit(0)
		harness.WantEqual(t, "what kcat wrote", b.Ebb("consume", "piped").Succeeds(t), "one\ntwo\n")
		wantEachOnce(t, b, producers[0])
	})
}

func wantRetriable(t testing.TB, request string, err error) {
	t.Helper()
	if code, ok := errors.AsType[*kerr.Error](err); !ok || !code.Retriable {
		t.Errorf("a %s got %v, want an error code that clients retry", request, err)
	}
}

// wantEachOnce expects the log to hold no record of an idempotent producer twice.
func wantEachOnce(t testing.TB, b *harness.Broker, p *steadyProducer) {
	t.Helper()
	lines := strings.Split(b.Ebb("consume", trafficTopic).Succeeds(t), "\n")
	lines = slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, p.id+" ") })
	harness.WantEqual(t, "stored records of "+p.name, len(lines), p.sent*trafficPartitions)
}

// wantBoundedUnderAFlood offers far more than the broker may hold, on connections
// that each write until the broker closes them or stops reading.
func wantBoundedUnderAFlood(t testing.TB, b *harness.Broker) {
	t.Helper()
	const connections, requestsEach, heapLimit = 8, 128, 128 << 20
	request := produceRequestFor("flooded", 1, strings.Repeat("x", 512<<10))
	request.Version = 7
	frame := kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)
	var flooding sync.WaitGroup
	for range connections {
		conn, err := net.Dial("tcp", b.Kafka)
		harness.Must(t, err)
		defer conn.Close()
		flooding.Go(func() {
			for range requestsEach {
				_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Second)) // if this fails, so does the write
				if _, err := conn.Write(frame); err != nil {
					return
				}
			}
		})
	}
	flooding.Wait()
	if heap := b.Metric("go_memstats_heap_alloc_bytes"); heap > heapLimit {
		t.Errorf("the broker's heap holds %.0f MiB after an offer of %d MiB", heap/(1<<20), connections*requestsEach*len(frame)>>20)
	}
}
