package torture

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/xml"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore/s3store"
	"github.com/ebbstream/ebb/test/harness"
)

// node is a place for one broker after another. Clients know it by a name that
// only their dialer resolves, so that it can move to another port.
type node struct {
	*cluster
	name, secureName string
	flags            []string
	embeds           bool                   // whether it runs serveEmbedded in place of ebb
	database         *testenv.PostgresProxy // nil on the embedded stack, as is store
	store            *faultyStore

	process                      *harness.Process
	address, secureAddress, http atomic.Pointer[string]
}

func (n *node) admin() string { return "http://" + *n.http.Load() }

func (c *cluster) addNode() *node {
	n := &node{cluster: c, name: fmt.Sprintf("broker-%d.invalid:9092", len(c.nodes)), secureName: fmt.Sprintf("broker-%d.invalid:9093", len(c.nodes))}
	certFile, keyFile := c.certificate.Write(c.t, c.t.TempDir())
	secure := url.Values{"advertise": {n.secureName}, "auth": {"sasl"}, "tls-cert": {certFile}, "tls-key": {keyFile}}
	n.flags = append(slices.Clone(tortureFlags), "--advertise", n.name, "--listener", secureListener+"://127.0.0.1:0?"+secure.Encode())
	c.nodes = append(c.nodes, n)
	return n
}

func (c *cluster) dial(ctx context.Context, network, name string) (net.Conn, error) {
	n := c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == name || n.secureName == name })]
	if name == n.secureName {
		conn, err := new(net.Dialer).DialContext(ctx, network, *n.secureAddress.Load())
		if err != nil {
			return nil, err
		}
		config := c.certificate.Client()
		config.ServerName = "127.0.0.1"
		return tls.Client(conn, config), nil // its handshake has the first request's timeout
	}
	return new(net.Dialer).DialContext(ctx, network, *n.address.Load())
}

func (n *node) serveCommand() harness.Command {
	command := n.stack.ServeCommand(n.flags...)
	if n.embeds {
		var err error
		command.Program, err = os.Executable()
		harness.Must(n.t, err)
	}
	return command
}

// start tries again if the database goes down meanwhile, as a supervisor would.
func (n *node) start() {
	if n.process != nil && len(n.nodes) == 1 {
		n.closeMarker()
	}
	n.process = nil
	testenv.Eventually(n.t, n.name+" to start", func() bool {
		if n.process == nil || !n.process.Running() {
			n.process = n.serveCommand().Start(n.t)
			n.steps.follow(n.process)
		}
		lines := n.process.Log()
		i := slices.IndexFunc(lines, func(line harness.LogLine) bool { return line.Message == "broker ready" })
		if i >= 0 {
			n.http.Store(&lines[i].HTTP)
			n.address.Store(&lines[i].Kafka)
		}
		return i >= 0
	})
	n.secureAddress.Store(new((&harness.Broker{Process: n.process}).Listener(secureListener)))
}

func (n *node) terminate() {
	n.process.Signal(syscall.SIGTERM)
	n.process.WantExit(0)
}

// injectFaults injects so many faults, each after a pause, and names those that fired.
// The last one waits until an object has been freed, so that every run tries the cleaner.
func (n *node) injectFaults(random *rand.Rand, faults int) (fired []string) {
	for i := range faults {
		if i == faults-1 {
			n.awaitFreed()
		}
		f, pause, length := n.faults[random.IntN(len(n.faults))], 1000+random.IntN(1500), 300+random.IntN(1700)
		time.Sleep(time.Duration(pause) * time.Millisecond)
		if !n.process.Running() || strings.Contains(n.process.Stderr.String(), "panic") {
			n.t.Errorf("%s has died or panicked:\n%s", n.name, &n.process.Stderr)
			break
		}
		n.freed.look(n.tables)
		n.noteMetrics()
		if f.inject(n, time.Duration(length)*time.Millisecond) {
			fired = append(fired, f.name)
		}
	}
	return fired
}

// failOver promotes the synchronous standby at some time among the brokers' faults. It does so only
// once, as nothing is deleted for 20 s after that.
func (c *cluster) failOver(random *rand.Rand) (fired []string) {
	if c.postgres == nil {
		return nil
	}
	time.Sleep(time.Duration(random.IntN(*tortureFaults*3000)) * time.Millisecond)
	c.crashing.Lock()
	defer c.crashing.Unlock()
	c.postgres.AwaitStandby() // a crash of the primary shows commits that were still waiting for it
	c.postgres.FailOver()
	return []string{"failover"}
}

// A fault is over when inject returns. One that waits for a request
// reports whether any came.
type fault struct {
	name   string
	inject func(n *node, length time.Duration) (fired bool)
}

const (
	// longerThanLeases outlasts a broker's lease, an idle transaction and the upload TTL.
	longerThanLeases = 7 * time.Second
	requestWait      = 4 * time.Second
)

func processFaults() []fault {
	return []fault{
		{"SIGKILL", func(n *node, _ time.Duration) bool {
			n.process.Kill()
			n.start()
			return true
		}},
		{"SIGTERM", func(n *node, _ time.Duration) bool {
			n.terminate()
			n.start()
			return true
		}},
		{"SIGSTOP", func(n *node, length time.Duration) bool {
			n.process.Signal(syscall.SIGSTOP)
			if n.database != nil { // a stopped process would hold SQLite's lock
				n.endLeases()
			}
			time.Sleep(longerThanLeases + length/2)
			n.process.Signal(syscall.SIGCONT)
			return true
		}},
	}
}

func storageFaults() []fault {
	return []fault{
		{"database restart", func(n *node, _ time.Duration) bool {
			n.crashing.Lock()
			defer n.crashing.Unlock()
			if err := n.postgres.CrashPrimary(); err != nil {
				n.t.Errorf("restart the database: %v", err)
			}
			return true
		}},
		{"database cut off", func(n *node, length time.Duration) bool {
			n.database.Refuse()
			time.Sleep(length)
			n.database.Resume()
			return true
		}},
		lostReply("write", "INSERT INTO extents"),
		lostReply("housekeeping", "INSERT INTO totals"),
		lostReply("swap", "UPDATE releases SET refs"),
		lostReply("transaction's end", "DELETE FROM transaction_logs"),
		{"commit held", holdCommit},
		storeFault("slow store", func(_ *node, w http.ResponseWriter, r *http.Request, next http.Handler) {
			time.Sleep(rand.N(700 * time.Millisecond))
			next.ServeHTTP(w, r)
		}),
		storeFault("throttled store", func(_ *node, w http.ResponseWriter, r *http.Request, next http.Handler) {
			if rand.IntN(3) == 0 {
				next.ServeHTTP(w, r)
			} else {
				testenv.WriteS3Error(w, http.StatusServiceUnavailable, "SlowDown")
			}
		}),
		storeFault("failing store", func(_ *node, w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			testenv.WriteS3Error(w, http.StatusInternalServerError, "InternalError")
		}),
		storeFault("half-applied store", halfApply),
		storeFault("store with a long tail", func(n *node, w http.ResponseWriter, r *http.Request, next http.Handler) {
			n.applySomeLate(4, w, r, next)
		}),
	}
}

func arrives[T any](signal <-chan T, within time.Duration) (value T, ok bool) {
	select {
	case value = <-signal:
		return value, true
	case <-time.After(within):
		return value, false
	}
}

func lostReply(of, statement string) fault {
	return fault{"lost COMMIT reply of a " + of, func(n *node, _ time.Duration) bool {
		_, fired := arrives(n.database.LoseCommitReply(statement), requestWait)
		return fired
	}}
}

// holdCommit keeps a commit from the database until another broker's cleaner has
// deleted its object, and that cleaner from confirming until the commit is through.
func holdCommit(n *node, _ time.Duration) bool {
	uploaded := make(chan string, 1)
	var once sync.Once
	n.store.set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if n.stack.IsUpload(r) {
			once.Do(func() {
				n.database.Freeze()
				uploaded <- path.Base(r.URL.Path)
			})
		}
		next.ServeHTTP(w, r)
	})
	defer n.database.Resume()
	key, fired := arrives(uploaded, requestWait)
	once.Do(func() {})
	n.store.set(nil)
	if !fired {
		return false
	}

	deleted, release := make(chan struct{}, len(n.nodes)), make(chan struct{})
	defer close(release)
	for _, other := range n.nodes {
		other.store.holds.Store(key, deleteHold{deleted, release})
		defer other.store.holds.Delete(key)
	}
	_, fired = arrives(deleted, longerThanLeases)
	n.database.Resume()
	time.Sleep(300 * time.Millisecond)
	return fired
}

func storeFault(name string, handle func(*node, http.ResponseWriter, *http.Request, http.Handler)) fault {
	return fault{name, func(n *node, length time.Duration) bool {
		var fired atomic.Bool
		n.store.set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			fired.Store(true)
			handle(n, w, r, next)
		})
		time.Sleep(length)
		n.store.set(nil)
		return fired.Load()
	}}
}

// applyFewLate is the store between faults, so that hedges meet each of those.
func (n *node) applyFewLate(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if n.calm.Load() {
		next.ServeHTTP(w, r)
	} else {
		n.applySomeLate(100, w, r, next)
	}
}

// applySomeLate holds one in so many requests for data objects for long enough to be hedged, and then
// carries it out even if the broker has hung up. That is within half the upload TTL.
func (n *node) applySomeLate(oneIn int, w http.ResponseWriter, r *http.Request, next http.Handler) {
	if r.Method == http.MethodPost || r.URL.Query().Has("list-type") || path.Base(r.URL.Path) == clustermarker.Key || rand.IntN(oneIn) > 0 {
		next.ServeHTTP(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body) // the store refuses a part of it
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), tortureTTL/2)
	defer cancel()
	r = r.Clone(ctx)
	r.Body = io.NopCloser(bytes.NewReader(body))
	time.Sleep(tortureTTL/4 + rand.N(tortureTTL/8))
	next.ServeHTTP(w, r)
}

// halfApply deletes half of the keys of a bulk delete, carries out any other
// request, and reports a failure.
func halfApply(n *node, w http.ResponseWriter, r *http.Request, next http.Handler) {
	defer testenv.WriteS3Error(w, http.StatusInternalServerError, "InternalError")
	if !testenv.IsBulkDelete(r) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		return
	}
	keys := keysToDelete(r)
	if store, err := s3store.Open(r.Context(), n.stack.Store); err == nil {
		defer store.Close()
		_, _ = store.Delete(r.Context(), keys[:(len(keys)+1)/2]) // the broker may have hung up
	}
}

// keysToDelete reads a bulk delete, and leaves it to be read again.
func keysToDelete(r *http.Request) (keys []string) {
	body, _ := io.ReadAll(r.Body) // a part of it names no key
	r.Body = io.NopCloser(bytes.NewReader(body))
	var request struct {
		Keys []string `xml:"Object>Key"`
	}
	if xml.Unmarshal(body, &request) == nil {
		for _, key := range request.Keys {
			keys = append(keys, path.Base(key))
		}
	}
	return keys
}

// faultyStore stands between one broker and the object store.
type faultyStore struct {
	usual storeHandler
	fault atomic.Pointer[storeHandler]
	holds sync.Map // of deleteHold, by key
}

type storeHandler func(w http.ResponseWriter, r *http.Request, next http.Handler)

// deleteHold keeps back the reply to the delete of one key.
type deleteHold struct {
	deleted chan<- struct{}
	release <-chan struct{}
}

func (s *faultyStore) set(handler storeHandler) { s.fault.Store(&handler) }

func (s *faultyStore) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var keys []string
		if testenv.IsBulkDelete(r) {
			keys = keysToDelete(r)
		}
		for _, key := range keys {
			if held, ok := s.holds.LoadAndDelete(key); ok {
				next.ServeHTTP(httptest.NewRecorder(), r)
				held.(deleteHold).deleted <- struct{}{}
				<-held.(deleteHold).release
				testenv.WriteS3Error(w, http.StatusInternalServerError, "InternalError")
				return
			}
		}
		if fault := s.fault.Load(); fault != nil && *fault != nil {
			(*fault)(w, r, next)
		} else {
			s.usual(w, r, next)
		}
	})
}
