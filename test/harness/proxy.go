package harness

import (
	"net/http"
	"net/http/httptest"
	"path"
	"sync"

	"github.com/ebbstream/ebb/internal/testenv"
)

// ProxyDatabase puts a proxy between the database and brokers started from now on.
func (s *Stack) ProxyDatabase() *testenv.PostgresProxy {
	proxy := testenv.ProxyPostgres(s.T, s.Database)
	s.Flags = append(s.Flags, "--control-plane", proxy.URL)
	return proxy
}

// ProxyStore puts a proxy between the bucket and brokers started from now on.
func (s *Stack) ProxyStore() *StoreProxy {
	proxy := &StoreProxy{}
	s.Flags = append(s.Flags, "--object-store", testenv.ProxyS3(s.T, s.Store, func(next http.Handler) http.Handler {
		proxy.next = next
		return proxy
	}))
	return proxy
}

// IsUpload reports whether a request to the store puts a data object.
func (s *Stack) IsUpload(r *http.Request) bool {
	return r.Method == http.MethodPut && path.Base(r.URL.Path) != s.MarkerKey
}

// StoreProxy can leave a broker waiting for the object store.
type StoreProxy struct {
	next http.Handler

	mu     sync.Mutex
	match  func(*http.Request) bool
	onHold func()
	before func(*http.Request)
}

// BeforeEach runs do ahead of each request that matches. Nil ends that.
func (p *StoreProxy) BeforeEach(match func(*http.Request) bool, do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.before = func(r *http.Request) {
		if match != nil && match(r) {
			do()
		}
	}
}

// HoldReplies lets the store carry out each request that matches, and never
// answers it. The channel is closed once the first has been carried out.
func (p *StoreProxy) HoldReplies(match func(*http.Request) bool) <-chan struct{} {
	held := make(chan struct{})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.match, p.onHold = match, sync.OnceFunc(func() { close(held) })
	return held
}

// Resume answers new requests again.
func (p *StoreProxy) Resume() { p.HoldReplies(nil) }

func (p *StoreProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	match, onHold, before := p.match, p.onHold, p.before
	p.mu.Unlock()
	if before != nil {
		before(r)
	}
	if match == nil || !match(r) {
		p.next.ServeHTTP(w, r)
		return
	}
	p.next.ServeHTTP(httptest.NewRecorder(), r)
	onHold()
	<-r.Context().Done()
}
