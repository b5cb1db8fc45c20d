package differential

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/ebbstream/ebb/test/harness"
)

// nodeID is that of both brokers.
const nodeID = 1

// server is Kafka or Ebb.
type server struct {
	addr, saslAddr string
	clusterID      string
	versions       map[kmsg.Key]versionRange // as ApiVersions lists them
}

type versionRange struct{ oldest, newest int16 }

func describeServer(t testing.TB, addr, saslAddr string) server {
	c := &conn{addr: addr}
	defer c.close()
	cluster := ask[*kmsg.DescribeClusterResponse](t, c, kmsg.NewPtrDescribeClusterRequest())
	s := server{addr, saslAddr, cluster.ClusterID, map[kmsg.Key]versionRange{}}
	for _, api := range ask[*kmsg.ApiVersionsResponse](t, c, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		s.versions[kmsg.Key(api.ApiKey)] = versionRange{api.MinVersion, api.MaxVersion}
	}
	return s
}

// answer is all that a broker did about a request.
type answer struct {
	response kmsg.Response // nil if there was none
	closed   bool          // whether it closed the connection
}

// conn sends requests at exactly their versions, and never retries. After the broker has
// closed it, the next request dials again.
type conn struct {
	addr   string
	from   string         // an IP address, or empty for any
	login  sasl.Mechanism // nil for none
	socket net.Conn
	sent   int32
}

func (c *conn) close() {
	if c.socket != nil {
		c.socket.Close()
		c.socket = nil
	}
}

// ask sends a request whose answer is not compared.
func ask[Response kmsg.Response](t testing.TB, c *conn, req kmsg.Request) Response {
	t.Helper()
	a, err := c.exchange(req)
	harness.Must(t, err)
	if a.response == nil {
		t.Fatalf("%s did not answer %s", c.addr, format(req))
	}
	return a.response.(Response)
}

func (c *conn) exchange(req kmsg.Request) (a answer, err error) {
	if c.socket == nil {
		if err = c.dial(); err != nil {
			return a, err
		}
	}
	produce, isProduce := req.(*kmsg.ProduceRequest)
	err = c.write(req)
	if err == nil && (!isProduce || produce.Acks != 0) {
		a.response, err = c.read(req)
	}
	if err == nil && isProduce {
		// Only a further request shows whether the connection is still open, and that a
		// produce with acks=0 is done.
		if err = c.write(kmsg.NewPtrApiVersionsRequest()); err == nil {
			_, err = c.read(kmsg.NewPtrApiVersionsRequest())
		}
	}
	if isClosed(err) {
		c.close()
		a.closed, err = true, nil
	}
	if err != nil {
		c.close()
		return a, fmt.Errorf("send %s to %s: %w", format(req), c.addr, err)
	}
	return a, nil
}

func (c *conn) dial() (err error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(c.from)}}
	if c.socket, err = dialer.Dial("tcp", c.addr); err != nil || c.login == nil {
		return err
	}
	if _, err = c.exchange(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: c.login.Name()}); err != nil {
		return err
	}
	session, message, err := c.login.Authenticate(context.Background(), c.addr)
	for done := false; !done && err == nil; {
		a, sendErr := c.exchange(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: message})
		if sendErr != nil || a.closed {
			return errors.Join(sendErr, fmt.Errorf("could not log in to %s", c.addr))
		}
		done, message, err = session.Challenge(a.response.(*kmsg.SASLAuthenticateResponse).SASLAuthBytes)
	}
	return err
}

func isClosed(err error) bool {
	return errors.Is(err, io.EOF) || errors.As(err, new(*net.OpError)) && !errors.Is(err, os.ErrDeadlineExceeded)
}

func (c *conn) write(req kmsg.Request) error {
	c.sent++
	return c.writeFrame(kmsg.NewRequestFormatter(kmsg.FormatterClientID("differential")).AppendRequest(nil, req, c.sent)[4:])
}

func (c *conn) writeFrame(frame []byte) error {
	if err := c.socket.SetDeadline(time.Now().Add(harness.WaitTimeout)); err != nil {
		return err
	}
	_, err := c.socket.Write(kbin.AppendBytes(nil, frame))
	return err
}

func (c *conn) readFrame() ([]byte, error) {
	var size uint32
	if err := binary.Read(c.socket, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(c.socket, frame)
	return frame, err
}

func (c *conn) read(req kmsg.Request) (kmsg.Response, error) {
	frame, err := c.readFrame()
	if err != nil {
		return nil, err
	}
	in, resp := kbin.Reader{Src: frame}, req.ResponseKind()
	if id := in.Int32(); id != c.sent {
		return nil, fmt.Errorf("got the correlation id %d, want %d", id, c.sent)
	}
	switch {
	case kmsg.Key(req.Key()) == kmsg.ApiVersions && req.GetVersion() > req.MaxVersion():
		resp.SetVersion(0) // KIP-511
	case kmsg.Key(req.Key()) != kmsg.ApiVersions && resp.IsFlexible():
		kmsg.SkipTags(&in)
	}
	return resp, resp.ReadFrom(in.Src)
}

// onTheWire returns a copy of req with only the fields that its version has.
func onTheWire(t testing.TB, req kmsg.Request) kmsg.Request {
	t.Helper()
	clone := kmsg.RequestForKey(req.Key())
	clone.SetVersion(req.GetVersion())
	harness.Must(t, clone.ReadFrom(req.AppendTo(nil)))
	return clone
}
