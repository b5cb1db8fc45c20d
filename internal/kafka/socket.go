package kafka

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// linger is how long a client gets to read its last responses and close.
	linger = 2 * time.Second
	// During a shutdown, a client can delay the exit by the sum of these two: the total time
	// spent blocked in writes, and the linger of one that goes on sending.
	shutdownWriteTime = 300 * time.Millisecond
	shutdownLinger    = 200 * time.Millisecond
	// transferChunk is how much a client must read within each stall timeout, and
	// what a watchdog takes for progress.
	transferChunk = 256 << 10
)

// socket keeps a connection's deadlines, which the read loop, the response loop and
// a shutdown all move. Setting one fails only on a closed connection, and then so
// does the next read or write: those errors are dropped.
type socket struct {
	net.Conn      // beneath any TLS, so that closing it never waits for the client
	limited       limitedConn
	stream        io.ReadWriter // limited, or TLS on top of it
	stall         time.Duration
	broken        bool          // whether a write has failed; owned by the sender
	writeTimeLeft time.Duration // of shutdownWriteTime; owned by the sender

	mu           sync.Mutex
	interrupted  bool
	halfClosed   bool
	shuttingDown bool
	discarded    bool // the client has sent something that will not be served
}

func newSocket(nc net.Conn, secure *tls.Config, stall time.Duration) *socket {
	s := &socket{Conn: nc, stall: stall, writeTimeLeft: shutdownWriteTime}
	s.limited = limitedConn{Conn: nc, remaining: maxLoginInput}
	s.stream = &s.limited
	if secure != nil {
		s.stream = tls.Server(&s.limited, secure)
	}
	return s
}

// limitedConn is the connection beneath TLS. It limits how much a client may send before it
// has logged in.
type limitedConn struct {
	net.Conn
	unlimited bool
	remaining int // bytes that may still be read, unless unlimited
}

func (c *limitedConn) Read(p []byte) (int, error) {
	if c.unlimited {
		return c.Conn.Read(p)
	}
	if c.remaining == 0 {
		return 0, malformed("the client sent more than %d bytes, and any token, without completing its handshake and login", maxLoginInput)
	}
	n, err := c.Conn.Read(p[:min(len(p), c.remaining)])
	c.remaining -= n
	return n, err
}

// SetWriteDeadline does nothing. TLS would give its closing alert five seconds,
// which a shutdown does not have.
func (*limitedConn) SetWriteDeadline(time.Time) error { return nil }

func (s *socket) Read(p []byte) (int, error) { return s.stream.Read(p) }

// handshake completes TLS, if the socket has it. It returns the client's certificate, if that has verified one.
func (s *socket) handshake() (*x509.Certificate, error) {
	secure, ok := s.stream.(*tls.Conn)
	if !ok {
		return nil, nil
	}
	if err := secure.Handshake(); err != nil || len(secure.ConnectionState().VerifiedChains) == 0 {
		return nil, err
	}
	return secure.ConnectionState().VerifiedChains[0][0], nil
}

// raiseInputLimit is called only by the goroutine that reads.
func (s *socket) raiseInputLimit(bytes int) { s.limited.remaining += bytes }

// liftInputLimit is called after the login, and only by the goroutine that reads.
func (s *socket) liftInputLimit() { s.limited.unlimited = true }

// discardInput returns when the client has closed its side or a deadline passes.
// It reads beneath TLS, which may have failed or been cut off in a record.
func (s *socket) discardInput() {
	if _, err := io.CopyN(io.Discard, s.Conn, 1); err != nil {
		return
	}
	s.mu.Lock()
	s.discarded = true
	s.mu.Unlock()
	_, _ = io.Copy(io.Discard, s.Conn) // the connection is closed next, whatever the error
}

// skipLingerIfSilent ends the linger after halfClose, unless the client is still sending. A
// silent one causes no reset, and may not look at its connection before its next request.
func (s *socket) skipLingerIfSilent() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.discarded {
		_ = s.SetReadDeadline(time.Unix(1, 0))
	}
}

// allowInput gives reads from now on this long, unless input was interrupted.
func (s *socket) allowInput(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.interrupted {
		_ = s.SetReadDeadline(time.Now().Add(d))
	}
}

// interruptInput fails reads until resumeInput. Only its first call has an effect.
func (s *socket) interruptInput() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.interrupted {
		s.interrupted = true
		_ = s.SetReadDeadline(time.Unix(1, 0))
	}
}

// resumeInput lets reads go on until the linger after halfClose is over.
func (s *socket) resumeInput() {
	_ = s.SetReadDeadline(time.Time{})
}

// halfClose tells the client that no more responses follow.
func (s *socket) halfClose() {
	if secure, ok := s.stream.(*tls.Conn); ok && !s.broken {
		s.allowOutput()
		_ = secure.CloseWrite() // the client still learns of the end from what follows
	}
	if half, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // fails only if the client has gone
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.halfClosed = true
	wait := linger
	if s.shuttingDown {
		wait = shutdownLinger
	}
	_ = s.SetReadDeadline(time.Now().Add(wait))
}

// beginShutdown shortens every wait for the client, including those under way.
func (s *socket) beginShutdown() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shuttingDown = true
	_ = s.SetWriteDeadline(time.Now().Add(shutdownWriteTime))
	if s.halfClosed {
		_ = s.SetReadDeadline(time.Now().Add(shutdownLinger))
	}
}

// send writes a frame. A slow client may take long over it, but may not stall.
func (s *socket) send(frame []byte, progress func()) error {
	for chunk := range slices.Chunk(frame, transferChunk) {
		began, shuttingDown := s.allowOutput()
		if _, err := s.stream.Write(chunk); err != nil {
			s.broken = true
			return err
		}
		progress()
		if shuttingDown {
			s.writeTimeLeft -= time.Since(began)
		}
	}
	return nil
}

// interruptOutput fails the write that is under way.
func (s *socket) interruptOutput() { _ = s.SetWriteDeadline(time.Unix(1, 0)) }

func (s *socket) allowOutput() (now time.Time, shuttingDown bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, wait := time.Now(), s.stall
	if s.shuttingDown {
		wait = s.writeTimeLeft
	}
	_ = s.SetWriteDeadline(now.Add(wait))
	return now, s.shuttingDown
}
