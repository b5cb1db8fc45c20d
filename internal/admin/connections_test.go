package admin

import (
	"bufio"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// pipes is a listener without sockets, on which time can be faked.
type pipes struct {
	net.Listener
	dialled chan net.Conn
}

func (p *pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.dialled; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p *pipes) Close() error {
	close(p.dialled)
	return nil
}

// serveOnPipes starts a server whose /readyz asks ready.
func serveOnPipes(t *testing.T, ready func() error) *pipes {
	server := NewServer(Config{Metrics: prometheus.NewRegistry(), Ready: ready, Logger: slog.New(slog.DiscardHandler)})
	listener := &pipes{dialled: make(chan net.Conn)}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // it ends with ErrServerClosed
	t.Cleanup(func() {
		server.Close()
		serving.Wait()
	})
	return listener
}

// dial connects and sends text, and returns once the server has dealt with that.
func (p *pipes) dial(text string) net.Conn {
	client, server := net.Pipe()
	p.dialled <- server
	_, _ = io.WriteString(client, text) // a refusal shows in the next read
	synctest.Wait()
	return client
}

func get(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: localhost\r\n\r\n" }

func answered(conn net.Conn) bool {
	defer synctest.Wait()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, err = io.ReadAll(response.Body)
	return err == nil && response.StatusCode == http.StatusOK
}

func closedByServer(conn net.Conn) bool {
	return errors.Is(conn.SetDeadline(time.Time{}), io.ErrClosedPipe)
}

func TestAProbeTakesThePlaceOfTheConnectionThatHasWaitedLongest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		server := serveOnPipes(t, func() error { <-release; return nil })
		busy, reused := server.dial(get("/readyz")), server.dial("")
		var silent []net.Conn
		for range maxConnections - 2 {
			silent = append(silent, server.dial("GET /unfinished"))
		}
		if _, err := io.WriteString(reused, get("/healthz")); err != nil || !answered(reused) {
			t.Errorf("a connection within the limit was not served (%v)", err)
		}

		if !answered(server.dial(get("/healthz"))) {
			t.Error("the probe was not served")
		}
		for i, conn := range append(silent, reused) {
			if closedByServer(conn) != (i == 0) {
				t.Errorf("is connection %d closed? got %v", i, i != 0)
			}
		}
		if close(release); !answered(busy) {
			t.Error("a request in progress was cut off")
		}
	})
}

func TestANewConnectionIsClosedOnlyWhileAllConnectionsAreBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		server := serveOnPipes(t, func() error { <-release; return nil })
		var busy []net.Conn
		for range maxConnections {
			busy = append(busy, server.dial(get("/readyz")))
		}
		if !closedByServer(server.dial("")) {
			t.Error("a connection past the limit stays open")
		}
		close(release)
		busy[0].Close()
		synctest.Wait()
		if !answered(server.dial(get("/healthz"))) {
			t.Error("a closed connection made no room")
		}
	})
}

func TestAnUnfinishedRequestAndAnIdleConnectionAreClosedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serveOnPipes(t, nil)
		began := time.Now()
		unfinished, idle := server.dial("GET /healthz HTTP/1.1\r\n"), server.dial(get("/healthz"))
		if !answered(idle) {
			t.Fatal("the probe was not served")
		}
		closedAfter := func(conn net.Conn, want time.Duration) {
			t.Helper()
			if _, err := io.ReadAll(conn); err != nil || time.Since(began) != want {
				t.Errorf("closed after %v, want %v (%v)", time.Since(began), want, err)
			}
		}
		closedAfter(unfinished, 10*time.Second)
		closedAfter(idle, 2*time.Minute)
	})
}
