//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/test/harness"
)

var connectionScale = flag.Int("limits.scale", 1, "multiplies the connections in the tests of memory")

// What docs/limits.md says that a broker may hold, with the flags of startCapped.
const (
	mebibyte = 1 << 20

	idleMemory     = (32 + 16 + 16) * mebibyte // the program, the cache and the write buffer
	produceBudget  = (256 + 100) * mebibyte    // and the one frame that may overdraw
	decoderMemory  = 2 * 2 * 64 * mebibyte     // on two processors, while their buffers grow
	connectionCost = 128 << 10
)

// startUnder is start for a broker that the wrapper's command line execs.
func startUnder(s *harness.Stack, wrapper []string, flags ...string) *harness.Broker {
	s.T.Helper()
	b := &harness.Broker{Process: serveUnder(s, wrapper, flags...).Start(s.T), Stack: s}
	b.AwaitLogged(slog.LevelInfo, "broker ready")
	for _, line := range b.Log() {
		if line.Message == "broker ready" {
			b.Kafka, b.HTTP = line.Kafka, line.HTTP
		}
	}
	return b
}

func serveUnder(s *harness.Stack, wrapper []string, flags ...string) harness.Command {
	c := s.ServeCommand(flags...)
	c.Program, c.Args = wrapper[0], slices.Concat(wrapper[1:], c.Args)
	return c
}

// startCapped starts a broker that is expected to hold no more than live bytes,
// beyond its resting memory. Go's collector lets a heap reach twice what is live,
// so the test fails if resident memory ever passes that. The kernel enforces it
// too, with an allowance for pages that are mapped and never touched.
func startCapped(t *testing.T, live int) *harness.Broker {
	t.Helper()
	const untouched = 384 * mebibyte
	bound := 2 * (idleMemory + live)
	script := fmt.Sprintf(`ulimit -d %d && GOMAXPROCS=2 GOGC=100 exec "$@"`, (bound+untouched)>>10)
	b := startUnder(harness.EmbeddedStack(t), []string{"sh", "-c", script, "sh", harness.PlainBinary(t)}, "--cache-size=16MiB", "--buffer-size=16MiB", "--max-connections-per-ip=4096")
	t.Cleanup(func() {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.Cmd.Process.Pid))
		_, line, _ := strings.Cut(string(status), "VmHWM:")
		var peakKiB int
		if _, err := fmt.Sscan(line, &peakKiB); err != nil {
			t.Fatal("the broker has died")
		}
		t.Logf("peak resident memory: %d MiB of %d", peakKiB>>10, bound/mebibyte)
		if peakKiB<<10 > bound {
			t.Error("that is over the bound")
		}
		if trouble := b.Logged(slog.LevelError); trouble != "" {
			t.Errorf("the broker logged:\n%s", trouble)
		}
	})
	return b
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // never fails
	return data
}

// wantOthersServed has a new stock client write and read a record that is large enough
// to need each budget.
func wantOthersServed(b *harness.Broker) {
	b.T.Helper()
	began, topic, value := time.Now(), "other-"+rand.Text(), randomBytes(512<<10)
	b.CreateTopic(topic, 1)
	client := b.Client(kgo.ProducerBatchCompression(kgo.GzipCompression()))
	defer client.Close()
	harness.Must(b.T, client.ProduceSync(harness.Context(b.T), &kgo.Record{Topic: topic, Value: value}).FirstErr())
	if records := b.Read(topic, 1); len(records) != 1 || !bytes.Equal(records[0].Value, value) {
		b.T.Errorf("another client read back %d records, or another value", len(records))
	}
	b.T.Logf("another client created a topic, wrote and read in %v", time.Since(began).Round(time.Millisecond))
}

// dialRaw sends what no stock client would. Its methods don't fail the test, so
// that any goroutine can call them.
type rawConn struct{ *net.TCPConn }

func dialRaw(b *harness.Broker) rawConn {
	b.T.Helper()
	conn, err := net.Dial("tcp", b.Kafka)
	harness.Must(b.T, err)
	b.T.Cleanup(func() { conn.Close() })
	harness.Must(b.T, conn.SetDeadline(time.Now().Add(harness.WaitTimeout*time.Duration(*connectionScale))))
	return rawConn{conn.(*net.TCPConn)}
}

func framed(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)
}

// frameStart is the beginning of a frame that claims to have size bytes.
func frameStart(size int, key kmsg.Key, version int16) []byte {
	frame := kbin.AppendInt32(nil, int32(size))
	frame = kbin.AppendInt16(kbin.AppendInt16(frame, key.Int16()), version)
	return append(frame, 0, 0, 0, 1, 0xff, 0xff) // correlation id, and no client id
}

// exchange returns the body of the answer, or io.EOF if the broker hangs up instead.
func (c rawConn) exchange(frame []byte) ([]byte, error) {
	if _, err := c.Write(frame); err != nil {
		return nil, err
	}
	var header [8]byte // length and correlation id
	if _, err := io.ReadFull(c, header[:]); err != nil {
		return nil, err
	}
	body := make([]byte, (&kbin.Reader{Src: header[:]}).Int32()-4)
	_, err := io.ReadFull(c, body)
	return body, err
}

// onManyConns runs act on n connections at once, and checks meanwhile that the broker
// serves others.
func onManyConns(b *harness.Broker, n int, act func(i int, c rawConn) error) {
	b.T.Helper()
	var (
		acting sync.WaitGroup
		first  sync.Once
	)
	defer acting.Wait()
	for i := range n {
		c := dialRaw(b)
		acting.Go(func() {
			defer c.Close()
			if err := act(i, c); err != nil {
				first.Do(func() { b.T.Errorf("connection %d: %v", i, err) })
			}
		})
	}
	wantOthersServed(b)
}

func produceFrame(topic string, batch []byte) []byte {
	return framed(&kmsg.ProduceRequest{Version: 8, Acks: -1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}},
	}})
}

// produce sends a produceFrame, and returns the outcome of its one batch.
func (c rawConn) produce(frame []byte) (code int16, message string, err error) {
	body, err := c.exchange(frame)
	response := kmsg.ProduceResponse{Version: 8}
	if err == nil {
		err = response.ReadFrom(body)
	}
	if err != nil {
		return 0, "", err
	}
	outcome := response.Topics[0].Partitions[0]
	if outcome.ErrorMessage != nil {
		message = *outcome.ErrorMessage
	}
	return outcome.ErrorCode, message, nil
}
