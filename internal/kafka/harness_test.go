package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/groups"
	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/reader"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/internal/transactions"
	"github.com/ebbstream/ebb/internal/writer"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/dirstore"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	hangGuard = 30 * time.Second
	nodeID    = 7
	testEpoch = 3
)

// broker is a server on a real control plane, writer, reader and directory.
type broker struct {
	*Server
	t       *testing.T
	plane   *metastore.Store
	address string
	logs    testenv.Logs
	// beforePut, if set, runs before each upload and can fail it.
	beforePut atomic.Pointer[func(context.Context) error]
	locates   atomic.Int64
}

type hookedStore struct {
	objectstore.Store
	broker *broker
}

func (s hookedStore) Put(ctx context.Context, key string, data []byte) error {
	if hook := s.broker.beforePut.Load(); hook != nil {
		if err := (*hook)(ctx); err != nil {
			return err
		}
	}
	return s.Store.Put(ctx, key, data)
}

type countingLogs struct {
	*metastore.Logs
	broker *broker
}

func (c countingLogs) LocateAll(ctx context.Context, lookups []meta.Lookup) ([][]meta.Span, error) {
	defer c.broker.locates.Add(int64(len(lookups)))
	return c.Logs.LocateAll(ctx, lookups)
}

// setup is what a test can adjust before the server starts.
type setup struct {
	Config
	Listener
	plane    *metastore.Store
	source   auth.Source
	unlisted kmsg.Key // if set, it is taken out of the access table
}

func start(t *testing.T, adjust ...func(*setup)) *broker {
	t.Helper()
	return startOn(t, filepath.Join(t.TempDir(), "control.db"), adjust...)
}

func startOn(t *testing.T, dsn string, adjust ...func(*setup)) *broker {
	t.Helper()
	plane, err := metastore.Open(t.Context(), metastore.Config{DSN: dsn})
	must(t, err)
	if plane.Cluster.LeaderEpoch() != testEpoch {
		must(t, plane.Cluster.BeginEpoch(t.Context(), meta.Restart{Epoch: testEpoch}))
	}
	dir, err := dirstore.Open(t.TempDir())
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)

	b := &broker{t: t, plane: plane, address: listener.Addr().String()}
	logger := b.logs.Logger()
	r := reader.New(reader.Config{Logs: countingLogs{plane.Logs, b}, Store: dir, Logger: logger})
	w := writer.New(writer.Config{
		Objects: plane.Objects, Store: hookedStore{dir, b}, FlushInterval: time.Millisecond, OnCommit: r.Committed, Logger: logger,
	})
	member, err := membership.Join(t.Context(), membership.Config{
		Leases: membership.NewLeases(plane.DB), Lease: time.Hour, Logger: logger,
		Self: meta.Broker{ID: nodeID, Host: "127.0.0.1", Port: int32(listener.Addr().(*net.TCPAddr).Port)},
	})
	must(t, err)
	topics := catalog.New(plane.Topics)
	coordinator := groups.New(groups.Config{Store: plane.Groups, Catalog: topics, Member: member, InitialDelay: time.Nanosecond, Logger: logger})
	txns := transactions.New(transactions.Config{Store: plane.Transactions, Writable: func() error { return nil }, OnEnd: r.Changed, Logger: logger})
	users := auth.NewStore(plane.DB)
	cfg := setup{plane: plane, source: users, Listener: Listener{Listener: listener}, Config: Config{
		ControlPlane: ControlPlane{Cluster: plane.Cluster, Topics: plane.Topics, Logs: plane.Logs, Groups: plane.Groups, Transactions: plane.Transactions, Access: users},
		Catalog:      topics, Writer: w, Reader: r, ClusterID: "test-cluster", Logger: logger,
		Cluster: member, Groups: coordinator, Transactions: txns,
	}}
	for _, f := range adjust {
		f(&cfg)
	}
	cfg.Access, err = auth.Open(t.Context(), cfg.source)
	must(t, err)
	if b.Server = New(cfg.Config); cfg.unlisted != 0 {
		delete(b.access, cfg.unlisted)
	}

	var serving sync.WaitGroup
	serving.Go(func() {
		if err := b.Serve(cfg.Listener); err != nil {
			t.Errorf("Serve: %v", err)
		}
	})
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), hangGuard)
		defer cancel()
		err := errors.Join(b.stop(ctx), w.Close(ctx))
		serving.Wait()
		txns.Close()
		r.Close()
		_ = member.Leave(ctx) // the test may have taken the database away
		must(t, errors.Join(err, cfg.Access.Close(), plane.Close()))
	})
	return b
}

// stop shuts down as the broker package does.
func (b *broker) stop(ctx context.Context) error {
	b.cfg.Writer.Drain()
	b.cfg.Reader.Drain()
	b.cfg.Groups.Close()
	return b.Shutdown(ctx)
}

// holdUploads blocks uploads until release, whose error fails those that it held.
func (b *broker) holdUploads() (held <-chan struct{}, release func(error)) {
	entered, gate := make(chan struct{}), make(chan struct{})
	var result error
	enter := sync.OnceFunc(func() { close(entered) })
	b.beforePut.Store(new(func(ctx context.Context) error {
		enter()
		select {
		case <-gate:
			return result
		case <-ctx.Done():
			return ctx.Err()
		}
	}))
	return entered, func(err error) {
		b.beforePut.Store(nil)
		result = err
		close(gate)
	}
}

// topic creates a topic behind the server's back, as another broker would.
func (b *broker) topic(name string, partitions int) meta.Topic {
	b.t.Helper()
	topic, err := b.plane.Topics.Create(b.t.Context(), meta.NewTopic{Name: name, Partitions: partitions, ReplicationFactor: 1})
	must(b.t, err)
	return topic
}

// end is the end offset of a topic's first partition.
func (b *broker) end(topic meta.Topic) int64 {
	b.t.Helper()
	bounds, err := b.plane.Logs.Bounds(b.t.Context(), topic.Logs[:1])
	must(b.t, err)
	return bounds[topic.Logs[0]].End
}

func (b *broker) awaitConnections(n int) {
	b.t.Helper()
	testenv.Eventually(b.t, "the number of connections to settle", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.conns) == n
	})
}

// awaitQueued waits until n accepted requests stand behind those being answered.
func (b *broker) awaitQueued(n int) {
	b.t.Helper()
	testenv.Eventually(b.t, "requests to be accepted", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		queued := 0
		for c := range b.conns {
			queued += len(c.inFlight)
		}
		return queued == n
	})
}

// client speaks the protocol with no retries and no negotiation.
type client struct {
	*net.TCPConn
	stream         io.ReadWriter // the connection, or TLS on it
	t              *testing.T
	id             string
	sent, received int32
}

func (b *broker) dial() *client {
	b.t.Helper()
	nc, err := net.Dial("tcp", b.address)
	must(b.t, err)
	b.t.Cleanup(func() { nc.Close() })
	must(b.t, nc.SetDeadline(time.Now().Add(hangGuard)))
	return &client{TCPConn: nc.(*net.TCPConn), stream: nc, t: b.t, id: "test"}
}

func (c *client) Read(p []byte) (int, error) { return c.stream.Read(p) }

func encode(req kmsg.Request, clientID string, correlationID int32) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, req, correlationID)
}

// send writes requests in one go.
func (c *client) send(requests ...kmsg.Request) {
	c.t.Helper()
	var frames []byte
	for _, req := range requests {
		c.sent++
		frames = append(frames, encode(req, c.id, c.sent)...)
	}
	c.write(frames)
}

func (c *client) write(data []byte) {
	c.t.Helper()
	_, err := c.stream.Write(data)
	must(c.t, err)
}

// receive reads the next response into resp, whose version must be set.
func (c *client) receive(resp kmsg.Response) {
	c.t.Helper()
	var size [4]byte
	_, err := io.ReadFull(c, size[:])
	must(c.t, err)
	frame := make([]byte, binary.BigEndian.Uint32(size[:]))
	_, err = io.ReadFull(c, frame)
	must(c.t, err)
	c.received++
	equal(c.t, "correlation id", int32(binary.BigEndian.Uint32(frame)), c.received)
	body := frame[4:]
	if resp.IsFlexible() && kmsg.Key(resp.Key()) != kmsg.ApiVersions {
		body = body[1:]
	}
	must(c.t, resp.ReadFrom(body))
}

// expectEOF fails unless the server closes in good order, with nothing more to say.
func (c *client) expectEOF() {
	c.t.Helper()
	if rest, err := io.ReadAll(c); err != nil || len(rest) > 0 {
		c.t.Fatalf("got %d more bytes and error %v, want a clean close", len(rest), err)
	}
}

func answerTo[Response kmsg.Response](c *client, req kmsg.Request) Response {
	c.t.Helper()
	resp := req.ResponseKind()
	c.receive(resp)
	return resp.(Response)
}

func call[Response kmsg.Response](c *client, req kmsg.Request) Response {
	c.t.Helper()
	c.send(req)
	return answerTo[Response](c, req)
}

// recordBatch is an uncompressed batch whose records are a millisecond apart.
type recordBatch struct {
	records    int
	valueBytes int
	time       int64
	producer   *int64
	sequence   int32
}

func (b recordBatch) bytes() []byte {
	out := kmsg.RecordBatch{
		Magic: 2, LastOffsetDelta: int32(b.records - 1), NumRecords: int32(b.records),
		FirstTimestamp: b.time, MaxTimestamp: b.time + int64(b.records-1), ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}
	if b.producer != nil {
		out.ProducerID, out.ProducerEpoch, out.FirstSequence = *b.producer, 0, b.sequence
	}
	for i := range b.records {
		record := kmsg.Record{OffsetDelta: int32(i), TimestampDelta64: int64(i), Value: make([]byte, b.valueBytes)}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		out.Records = record.AppendTo(out.Records)
	}
	out.Length = int32(len(out.AppendTo(nil)) - 12)
	return sealed(out.AppendTo(nil))
}

// sealed sets a batch's CRC.
func sealed(data []byte) []byte {
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func records(n int) []byte { return recordBatch{records: n, time: 1000}.bytes() }

func produceRequest(version int16, topic meta.Topic, data []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: version, Acks: -1, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic.Name, TopicID: topic.UUID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: data}},
	}}}
}

func (c *client) produced(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return answerTo[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0]
}

func (c *client) produce(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	c.send(req)
	return c.produced(req)
}

func (c *client) mustProduce(topic meta.Topic, data []byte) {
	c.t.Helper()
	wantCode(c.t, c.produce(produceRequest(9, topic, data)).ErrorCode, nil)
}

func fetchRequest(version int16, topic meta.Topic, offset int64) *kmsg.FetchRequest {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, 50<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes = version, 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Name, TopicID: topic.UUID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return req
}

func (c *client) fetch(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	return call[*kmsg.FetchResponse](c, req).Topics[0].Partitions[0]
}

func listOffsetsRequest(version int16, topic string, timestamp int64) *kmsg.ListOffsetsRequest {
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Timestamp = timestamp
	return &kmsg.ListOffsetsRequest{Version: version, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition},
	}}}
}

func metadataRequest(version int16, names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Version: version}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

// atBothEnds runs test at the oldest and the newest version of an API.
func atBothEnds(t *testing.T, a api, test func(t *testing.T, version int16)) {
	t.Helper()
	t.Run("oldest", func(t *testing.T) { test(t, a.versions.oldest) })
	t.Run("newest", func(t *testing.T) { test(t, a.versions.newest) })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantCode(t *testing.T, got int16, want *kerr.Error) {
	t.Helper()
	if kerr.TypedErrorForCode(got) != want {
		t.Fatalf("got error code %d (%v), want %v", got, kerr.ErrorForCode(got), want)
	}
}

func wantRefusal(t *testing.T, code int16, message *string, want *kerr.Error, cause string) {
	t.Helper()
	wantCode(t, code, want)
	if message == nil {
		t.Fatalf("got no message, want one with %q", cause)
	}
	if !strings.Contains(*message, cause) {
		t.Errorf("got the message %q, want one with %q", *message, cause)
	}
}
