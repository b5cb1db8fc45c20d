package kafka

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/auth"
)

const (
	// maxInFlight bounds a connection's unanswered requests. It is generous because
	// each small produce with acks=0 takes a place until its flush.
	maxInFlight = 512
	// maxQueued bounds those among them that hold a decoded request.
	maxQueued = 8
)

// conn is one client's connection.
type conn struct {
	server  *Server
	socket  *socket
	session session       // owned by the read loop
	user    auth.Identity // set before the loops begin, if the server has users

	turns  chan turn     // from the read loop to the answer loop, which always drains it
	queued chan struct{} // a token for each turn that is not pipelined

	reading       context.Context // ends when no further request is to be accepted
	cancelReading context.CancelFunc
	present       context.Context // ends when the client has left
	cancelPresent context.CancelFunc
}

// turn is an accepted request that waits to be answered.
type turn struct {
	correlationID int32
	key           kmsg.Key
	arrived       time.Time
	mode          mode
	finish        func(context.Context) reply
	release       func() // called once, when the turn is over
}

func newConn(s *Server, nc net.Conn) *conn {
	c := &conn{
		server:  s,
		socket:  newSocket(nc, s.cfg.TLS, s.cfg.StallTimeout),
		session: session{remote: nc.RemoteAddr().String(), stream: s.cfg.Writer.NewStream(), answer: s.answerMemory.NewGrant()},
	}
	if s.cfg.Users == nil {
		c.openQueues()
	}
	c.reading, c.cancelReading = context.WithCancel(s.handlers)
	c.present, c.cancelPresent = context.WithCancel(s.handlers)
	return c
}

// openQueues spends the memory that a client does not get before it has logged in.
func (c *conn) openQueues() {
	c.turns, c.queued = make(chan turn, maxInFlight), make(chan struct{}, maxQueued)
}

// serve runs the connection to its end. Closing a socket with unread input resets
// it, and a reset makes the client discard answers that it has yet to read. So
// input is consumed until the client closes its side or has had time to.
func (c *conn) serve() {
	defer c.socket.Close()
	frames := frameReader{server: c.server, input: bufio.NewReader(c.socket), allow: c.socket.allowInput, backlog: new(backlog)}
	if err := c.greet(frames); err != nil {
		c.logEnd(err)
		c.stopReading()
		c.socket.halfClose()
		c.socket.discardInput()
		c.cancelPresent()
		return
	}

	var answering sync.WaitGroup
	answering.Go(func() {
		c.answerAll()
		c.socket.halfClose()
	})

	c.logEnd(c.readAll(frames))
	c.stopReading()
	c.socket.resumeInput() // before the answer loop can end and set the last deadline
	close(c.turns)
	c.socket.discardInput()
	c.cancelPresent()
	answering.Wait()
}

// stopReading ends the read loop. Requests that it accepted are still answered.
func (c *conn) stopReading() {
	c.cancelReading()
	c.socket.interruptInput()
}

// hurry begins the connection's part of a shutdown.
func (c *conn) hurry() {
	c.socket.hurry()
	c.stopReading()
}

// readAll accepts requests until there is a reason to stop.
func (c *conn) readAll(frames frameReader) (err error) {
	defer c.server.contain(&err)
	for c.reading.Err() == nil {
		request, err := frames.next(c.reading)
		if err != nil {
			return err
		}
		c.session.clientID = request.clientID
		if err := c.authorize(&request); err != nil {
			request.drop()
			return err
		}
		if request.api.mode == pipelined {
			c.acceptPipelined(request)
		} else {
			c.acceptQueued(request)
		}
	}
	return nil
}

func (c *conn) acceptPipelined(r request) {
	defer r.memory.Release() // the writer counts what it keeps
	if c.reading.Err() != nil {
		r.answered()
		return
	}
	arrived := time.Now()
	next := r.api.begin(c.server, c.session, r)
	if next.last {
		c.stopReading()
	}
	c.turns <- turn{r.correlationID, r.api.key, arrived, pipelined, next.finish, r.answered}
}

func (c *conn) acceptQueued(r request) {
	arrived := time.Now()
	select {
	case c.queued <- struct{}{}:
	case <-c.reading.Done():
		r.drop()
		return
	}
	over := make(chan struct{})
	c.turns <- turn{r.correlationID, r.api.key, arrived, r.api.mode, r.api.begin(c.server, c.session, r).finish, func() {
		r.drop()
		<-c.queued
		close(over)
	}}
	if r.api.mode == change {
		select {
		case <-over:
		case <-c.reading.Done():
		}
	}
}

// answerAll takes each turn in order, until the read loop has ended.
func (c *conn) answerAll() {
	// Clients match answers to requests by position, so after a gap none may follow.
	silent := false
	for t := range c.turns {
		if !silent && !c.answer(t) {
			silent = true
			c.session.stream.Fail()
			c.stopReading()
		}
		t.release()
	}
}

// answer finishes a request, and reports whether later ones can still be answered.
func (c *conn) answer(t turn) (ok bool) {
	defer c.session.answer.Release()
	var panicked error
	defer c.server.contain(&panicked)
	ctx := c.server.handlers
	if t.mode == longPoll {
		ctx = c.present
	}
	result := t.finish(ctx)
	c.server.metrics.finished(t.key, t.arrived, result.response)
	if t.mode == longPoll { // which may have outlasted its user
		if _, err := c.rank(); err != nil {
			return false
		}
	}
	if result.hangUp {
		c.stopReading()
	}
	if result.response == nil {
		return !result.hangUp || t.mode == pipelined
	}
	return c.send(t.correlationID, result.response)
}

// logEnd reports why the read loop ended, if the client was at fault.
func (c *conn) logEnd(err error) {
	if violation, ok := errors.AsType[*protocolError](err); ok && c.reading.Err() == nil {
		c.server.log.warn(violation.summary, "detail", violation.detail,
			"remote", c.session.remote, "client", printable(c.session.clientID))
	}
}

// contain, deferred, turns a panic into a log line and an error, so that a bug
// which one client trips costs no other its connection.
func (s *Server) contain(err *error) {
	if cause := recover(); cause != nil {
		text := printable(fmt.Sprint(cause))
		s.log.error("panic in a Kafka request", "panic", text, "stack", string(debug.Stack()))
		*err = errors.New("internal error: " + text)
	}
}
