package groups

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	session          = 10 * time.Second
	rebalanceTimeout = time.Minute
)

var errOutage = errors.New("the control plane is unavailable")

// cluster is a real control plane, on the clock of a synctest bubble.
type cluster struct {
	t     *testing.T
	store *metastore.Store
	log   meta.LogID
}

// inCluster runs test in a bubble, with one broker to begin with.
func inCluster(t *testing.T, test func(t *testing.T, b *broker)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		store, err := metastore.Open(t.Context(), metastore.Config{DSN: filepath.Join(t.TempDir(), "ebb.db")})
		must(t, err)
		t.Cleanup(func() { must(t, store.Close()) })
		topic, err := store.Topics.Create(t.Context(), meta.NewTopic{Name: "t", Partitions: 1})
		must(t, err)
		test(t, (&cluster{t, store, topic.Logs[0]}).start(-1))
	})
}

// broker is a coordinator whose lease a test can expire, and whose writes it can fail.
type broker struct {
	*Coordinator
	*cluster
	self           meta.Broker
	catalog        *catalog.Catalog
	leaseExpired   atomic.Bool
	savedConsumers atomic.Int64 // rows
	// beforeWrite, if set, runs before each save or commit and can fail it.
	beforeWrite atomic.Pointer[func(context.Context) error]
}

func (c *cluster) start(initialDelay time.Duration) *broker {
	self, err := membership.NewLeases(c.store.DB).Join(c.t.Context(), meta.Broker{ID: meta.AnyBrokerID}, 24*time.Hour)
	must(c.t, err)
	b := &broker{cluster: c, self: self, catalog: catalog.New(c.store.Topics)}
	b.Coordinator = New(Config{Store: faultyStore{c.store.Groups, b}, Catalog: b.catalog, Member: b, InitialDelay: initialDelay, Logger: slog.New(slog.DiscardHandler)})
	c.t.Cleanup(b.Close)
	return b
}

// handOver stops b as a shutdown does, and starts the next broker.
func (b *broker) handOver(initialDelay time.Duration) *broker {
	must(b.t, membership.NewLeases(b.store.DB).Leave(b.t.Context(), b.self.Incarnation))
	b.Close()
	return b.start(initialDelay)
}

func (b *broker) Lease() (meta.Broker, bool) { return b.self, !b.leaseExpired.Load() }

type faultyStore struct {
	*metastore.Groups
	broker *broker
}

func (s faultyStore) fault(ctx context.Context) error {
	if hook := s.broker.beforeWrite.Load(); hook != nil {
		return (*hook)(ctx)
	}
	return nil
}

func (s faultyStore) Save(ctx context.Context, claim meta.GroupClaim, state meta.GroupState) error {
	if err := s.fault(ctx); err != nil {
		return err
	}
	s.broker.savedConsumers.Add(int64(len(state.Consumers)))
	return s.Groups.Save(ctx, claim, state)
}

func (s faultyStore) CommitOffsets(ctx context.Context, claim meta.GroupClaim, offsets map[meta.LogID]meta.Offset) (map[meta.LogID]bool, error) {
	if err := s.fault(ctx); err != nil {
		return nil, err
	}
	return s.Groups.CommitOffsets(ctx, claim, offsets)
}

// call is a request that may be waiting.
type call[T any] struct {
	t    *testing.T
	done chan struct{}
	response[T]
}

// begin returns once request has ended or is waiting.
func begin[T any](t *testing.T, request func() (T, error)) *call[T] {
	c := &call[T]{t: t, done: make(chan struct{})}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		defer close(c.done)
		c.value, c.err = request()
	})
	synctest.Wait()
	return c
}

func (c *call[T]) waiting() bool {
	synctest.Wait()
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

// wantResult expects the request to have ended with an error, which may be nil.
func (c *call[T]) wantResult(want error) T {
	c.t.Helper()
	if c.waiting() {
		c.t.Fatalf("the request is still waiting, want the result %v", want)
	}
	wantError(c.t, c.err, want)
	return c.value
}

// client is a consumer in the group "g". Its name is its client id, and is what
// a leader assigns to it.
type client struct {
	JoinRequest
	joined Joined
}

func newClient(name string) *client {
	return &client{JoinRequest: JoinRequest{
		Group: "g", ClientID: name, SessionTimeout: session, RebalanceTimeout: rebalanceTimeout,
		ProtocolType: consumerType, Protocols: protocolsFor("t", "range"),
	}}
}

func newStatic(name string) *client {
	c := newClient(name)
	c.InstanceID, c.RequireKnownMemberID = name, true
	return c
}

func protocolsFor(topic string, protocols ...string) (offered []Protocol) {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{topic}}
	for _, name := range protocols {
		offered = append(offered, Protocol{name, subscription.AppendTo(nil)})
	}
	return offered
}

func (b *broker) join(c *client) *call[Joined] {
	request := c.JoinRequest
	return begin(b.t, func() (Joined, error) {
		joined, err := b.Join(b.t.Context(), request)
		if joined.MemberID != "" {
			c.MemberID, c.joined = joined.MemberID, joined
		}
		return joined, err
	})
}

func (b *broker) sync(c *client) *call[Synced] {
	request := SyncRequest{Group: c.Group, Identity: c.Identity, Generation: c.joined.Generation, Assignments: map[string][]byte{}}
	for _, m := range c.joined.Members {
		request.Assignments[m.MemberID] = []byte(m.ClientID)
	}
	return begin(b.t, func() (Synced, error) { return b.Sync(b.t.Context(), request) })
}

func (b *broker) heartbeat(c *client) error {
	return b.Heartbeat(b.t.Context(), c.Group, c.Identity, c.joined.Generation)
}

func (b *broker) commit(c *client) error {
	_, err := b.Commit(b.t.Context(), CommitRequest{
		Group: c.Group, Identity: c.Identity, Generation: c.joined.Generation,
		Offsets: map[meta.LogID]meta.Offset{b.log: {Next: 1}},
	})
	return err
}

func (b *broker) leave(who Identity) error {
	outcomes, err := b.Leave(b.t.Context(), "g", []Identity{who})
	must(b.t, err)
	return outcomes[0]
}

// formGroup makes a stable group of new clients, led by the first.
func (b *broker) formGroup(clients ...*client) {
	b.t.Helper()
	b.join(clients[0]).wantResult(nil)
	for _, c := range clients[1:] {
		b.join(c)
	}
	b.join(clients[0]).wantResult(nil)
	for _, c := range clients {
		equal(b.t, "assignment", string(b.sync(c).wantResult(nil).Assignment), c.ClientID)
	}
}

// advanceTime moves the clock on while the given clients send heartbeats.
func (b *broker) advanceTime(span time.Duration, alive ...*client) {
	for end := time.Now().Add(span); time.Now().Before(end); {
		time.Sleep(min(time.Second, time.Until(end)))
		synctest.Wait()
		for _, c := range alive {
			_ = b.heartbeat(c) // tests check the state of the group instead
		}
	}
}

func (b *broker) wantGroup(phase Phase, members int) {
	b.t.Helper()
	d, err := b.Describe(b.t.Context(), "g")
	must(b.t, err)
	if d.Phase != phase || len(d.Members) != members {
		b.t.Fatalf("the group is %s with %d members, want %s with %d", d.Phase, len(d.Members), phase, members)
	}
}

func (b *broker) wantNothingInMemory() {
	b.t.Helper()
	synctest.Wait()
	if entries, bytes := len(b.allEntries()), b.bytes.Load(); entries != 0 || bytes != 0 {
		b.t.Errorf("%d groups and %d bytes are in memory", entries, bytes)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	wantError(t, err, nil)
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
