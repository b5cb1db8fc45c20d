// Package admin serves a broker's HTTP endpoints: metrics, probes, a status page,
// and a JSON API under /v1.
//
// Each resource of the API has a file with its routes and handlers; api.go lists
// them. Package adminapi has the types that they take and return.
package admin

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/reader"
	"github.com/ebbstream/ebb/internal/reports"
	"github.com/ebbstream/ebb/internal/supervisor"
	"github.com/ebbstream/ebb/objectstore"
)

// Config describes the endpoints. The first three fields are required.
type Config struct {
	Metrics prometheus.Gatherer
	// Ready says why the broker should get no traffic, or returns nil. It answers
	// from memory.
	Ready  func() error
	Logger *slog.Logger

	// Token, if set, is needed for everything but the metrics and the probes.
	Token string
	// Hosts are the broker's own names. Without a token, a request must be
	// addressed to one of them, to localhost or to an IP address.
	Hosts []string
}

// Backend is the parts of a started broker that the API works on. The caller
// closes them.
type Backend struct {
	ControlPlane ControlPlane
	// Catalog is shared with the Kafka server. Invalidate it after changing a topic or a policy.
	Catalog *catalog.Catalog
	// Access is shared with it too. Refresh it after a change.
	Access  *auth.Directory
	Objects objectstore.Store
	Reader  *reader.Reader
	Jobs    *supervisor.Supervisor
	// Writable, if set, says why changes are refused for now.
	Writable func() error
	// Upgrade is [fence.Fence.Upgrade].
	Upgrade func(ctx context.Context, dryRun bool) (from int, err error)
	// Cost is [usage.Monitor.Cost].
	Cost func(storedBytes int64) adminapi.Cost
	// Self is this broker, whose id can change.
	Self func() meta.Broker
}

// Server is an HTTP server. It answers probes from the start, since a broker can
// take long to start, and the API with 503 until [Server.Attach].
type Server struct {
	*http.Server
	config  Config
	backend atomic.Pointer[backend]
	busy    chan struct{} // a semaphore for the API requests in progress
}

// backend is the receiver of the API's handlers.
type backend struct {
	Backend
	logger *slog.Logger
	ready  func() error

	topicRanker *ranker[reports.TopicSize]
	groupRanker *ranker[reports.GroupLag]
}

// NewServer returns a server that is ready to serve.
func NewServer(config Config) *Server {
	s := &Server{config: config, busy: make(chan struct{}, maxRequests)}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(config.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 16}))
	mux.Handle("GET /healthz", probe(func() error { return nil }))
	mux.Handle("GET /readyz", probe(config.Ready))
	mux.Handle("/", s.checkAccess(s.api(routes())))
	s.Server = &http.Server{
		Handler:        mux,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   time.Minute,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ConnState:      newConnections(maxConnections).track,
		ErrorLog:       slog.NewLogLogger(config.Logger.Handler(), slog.LevelDebug),
	}
	return s
}

// Attach enables the API, once the broker has started.
func (s *Server) Attach(b Backend) {
	s.backend.Store(&backend{
		Backend: b, logger: s.config.Logger, ready: s.config.Ready,
		topicRanker: newTopicRanker(b.ControlPlane.Reports), groupRanker: newGroupRanker(b.ControlPlane.Reports),
	})
}

// checkWritable refuses a request that would change the cluster, if the broker may not.
func (b *backend) checkWritable() error {
	if b.Writable == nil {
		return nil
	}
	if err := b.Writable(); err != nil {
		return statusErrorf(http.StatusConflict, "%v", err)
	}
	return nil
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok") // the client has disconnected if this fails
	}
}
