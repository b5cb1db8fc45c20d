package admin

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync"
)

// maxConnections leaves the process its file descriptors for Kafka clients and
// the stores.
const maxConnections = 1024

// connections bounds a server's open connections. It makes room by closing the one
// that has waited longest for a request: refusing the new one instead would let
// leaked connections fail a liveness probe.
type connections struct {
	limit int

	mu     sync.Mutex
	open   map[net.Conn]connection
	events uint64 // counts state changes, to order them
}

type connection struct {
	serving bool
	since   uint64 // the value of events when this state began
}

func newConnections(limit int) *connections {
	return &connections{limit: limit, open: make(map[net.Conn]connection)}
}

// track is a [http.Server.ConnState]. The server calls it for a new connection
// before it accepts the next.
func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, known := c.open[conn] // not if it was evicted
	switch {
	case state == http.StateClosed || state == http.StateHijacked:
		delete(c.open, conn)
	case state == http.StateNew || known:
		c.events++
		c.open[conn] = connection{serving: state == http.StateActive, since: c.events}
		if len(c.open) > c.limit {
			c.evict(conn)
		}
	}
}

// evict closes the incoming connection only if all the others are being served.
func (c *connections) evict(incoming net.Conn) {
	oldest := incoming
	for conn, state := range c.open {
		if !state.serving && state.since < c.open[oldest].since {
			oldest = conn
		}
	}
	delete(c.open, oldest)
	if secure, ok := oldest.(*tls.Conn); ok {
		oldest = secure.NetConn() // a TLS close writes, and can block
	}
	_ = oldest.Close() // its server may have closed it already
}
