package kafka

import (
	"errors"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

// stopWithAHeldUpload begins a shutdown that has an idle connection, and one whose produce waits until finish.
func stopWithAHeldUpload(t *testing.T, closeWait time.Duration) (idle *client, finish func()) {
	b := start(t, func(cfg *setup) { cfg.CloseWait = closeWait })
	req, producer, idle := produceRequest(9, b.topic("t", 1), records(1)), b.dial(), b.dial()
	idle.metadata(metadataRequest(12))
	held, release := b.holdUploads()
	producer.send(req)
	<-held
	stopped := b.stopInBackground(t.Context())
	return idle, func() {
		release(nil)
		equal(t, "offset", producer.produced(req).BaseOffset, 0)
		producer.expectEOF()
		must(t, <-stopped)
	}
}

func TestShutdownClosesNoConnectionBeforeAllAreAnswered(t *testing.T) {
	idle, finish := stopWithAHeldUpload(t, time.Hour)
	must(t, idle.SetReadDeadline(time.Now().Add(2*shutdownReadTime)))
	if _, err := idle.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read during the upload gave %v, want the connection open", err)
	}
	finish()
	must(t, idle.SetReadDeadline(time.Now().Add(hangGuard)))
	idle.expectEOF()
}

func TestAStuckUploadDoesNotKeepOtherClientsAtAStoppingBroker(t *testing.T) {
	idle, finish := stopWithAHeldUpload(t, time.Millisecond)
	idle.expectEOF()
	finish()
}

func TestShutdownLingersOnlyForAClientThatIsStillSending(t *testing.T) {
	for sending, want := range map[bool]time.Duration{false: shutdownReadTime, true: shutdownReadTime + shutdownLinger} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			defer near.Close()
			c := &conn{server: &Server{answered: make(chan struct{})}, socket: newSocket(near, nil, time.Hour), connected: t.Context()}
			close(c.server.answered)
			c.socket.beginShutdown()
			if sending {
				go far.Write([]byte("late")) //nolint:errcheck // Without it the linger is missing.
			}
			began := time.Now()
			go c.closeWithTheOthers()
			c.socket.discardInput()
			equal(t, "time to the close", time.Since(began), want)
		})
	}
}
