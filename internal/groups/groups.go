// Package groups coordinates consumer groups by Kafka's classic protocol.
//
// A [group] is the protocol's state machine, and does no I/O. A [seat] holds one
// in memory for as long as it has members, and stores each step that matters
// before any member hears of it. Memory is thus only a cache: whenever it is in
// doubt it is dropped, and read again from the control plane, by this broker or
// by the next.
package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

// The ways in which a request can be refused, beside those of the control plane.
var (
	ErrUnknownMember        = errors.New("the group has no such member")
	ErrMemberIDRequired     = errors.New("join again with the member id")
	ErrFenced               = errors.New("another member has taken the instance id")
	ErrIllegalGeneration    = errors.New("the generation is not the group's")
	ErrRebalancing          = errors.New("the group is rebalancing")
	ErrInconsistentProtocol = errors.New("the member has no protocol in common with the group")
	ErrSessionTimeout       = errors.New("the session timeout is not from 6 s to 30 min")
	ErrInvalid              = errors.New("invalid request")
	ErrGroupFull            = errors.New("the group is at its limit of members or metadata")
	ErrBrokerFull           = errors.New("the broker is at its limit of groups or their metadata")
)

const (
	// storeTimeout bounds a call of the control plane, on which a group's other
	// requests may be waiting.
	storeTimeout = 5 * time.Second
	// maxWrites bounds the writes of all groups at once. They use the six
	// connections that commit records and renew the broker's lease, and must not
	// take them all, however many groups are busy or wait for a lock.
	maxWrites = 4
	// maxExcuse is how long past its session a member's silence can be blamed on
	// the control plane. No request holds up a connection for longer.
	maxExcuse = 30 * time.Second
)

// Store is what a [Coordinator] needs of [metastore.Groups].
type Store interface {
	Find(ctx context.Context, names []string, place meta.Placement) ([]meta.GroupSummary, error)
	List(ctx context.Context, page meta.GroupPage, place meta.Placement) ([]meta.GroupSummary, error)
	Claim(ctx context.Context, name string, by meta.Claimant) (meta.GroupClaim, meta.GroupState, error)
	Save(ctx context.Context, claim meta.GroupClaim, state meta.GroupState) error
	Delete(ctx context.Context, claim meta.GroupClaim) error
	CommitOffsets(ctx context.Context, claim meta.GroupClaim, offsets map[meta.LogID]meta.Offset) (map[meta.LogID]bool, error)
	DeleteOffsets(ctx context.Context, claim meta.GroupClaim, logs []meta.LogID) error
}

// Leaseholder is what a [Coordinator] needs of [membership.Member].
type Leaseholder interface {
	Lease() (self meta.Broker, held bool)
}

// Config describes a [Coordinator].
type Config struct {
	Store  Store
	Member Leaseholder
	// InitialDelay is how long the first member of a group waits for others:
	// 500 ms. A negative one is none.
	InitialDelay time.Duration
	// Logger receives rebalances and hand-overs: slog.Default().
	Logger *slog.Logger
}

// Coordinator runs the groups that belong to this broker. It is safe for
// concurrent use.
type Coordinator struct {
	config Config
	limits limits
	bytes  atomic.Int64  // the weight of all groups in memory
	writes chan struct{} // a token for each write to the control plane in progress

	open    context.Context // ends, under mu, at Close
	close   context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex // never held while waiting
	seats map[string]*seat
}

// New returns a coordinator, which runs until [Coordinator.Close].
func New(config Config) *Coordinator {
	config.InitialDelay = max(cmp.Or(config.InitialDelay, 500*time.Millisecond), 0)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	c := &Coordinator{config: config, limits: defaultLimits(), writes: make(chan struct{}, maxWrites), seats: map[string]*seat{}}
	c.open, c.close = context.WithCancel(context.Background())
	c.running.Go(c.patrol)
	return c
}

// Close answers every waiting request, and waits for the coordinator's goroutines.
// There is nothing to hand over: the next coordinator reads what is stored.
func (c *Coordinator) Close() {
	c.mu.Lock()
	c.close()
	c.mu.Unlock()
	c.running.Wait()
	for _, s := range c.allSeats() {
		s.stopTimer()
	}
}

// spawn runs work on a goroutine that Close waits for, unless it is too late.
func (c *Coordinator) spawn(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open.Err() == nil {
		c.running.Go(work)
	}
}

// admitWrite runs a call that writes to the control plane, once there is room for it.
func (c *Coordinator) admitWrite(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	select {
	case c.writes <- struct{}{}:
		defer func() { <-c.writes }()
		return call(ctx)
	case <-ctx.Done():
		return fmt.Errorf("wait for the writes of other groups: %w", ctx.Err())
	}
}

// lease returns this broker, and whether it may act as a coordinator.
func (c *Coordinator) lease() (self meta.Broker, held bool) {
	self, held = c.config.Member.Lease()
	return self, held && c.open.Err() == nil
}

// holds reports whether claim is still good, as far as the broker can tell.
func (c *Coordinator) holds(claim meta.GroupClaim) bool {
	self, held := c.lease()
	return held && self.Incarnation == claim.Incarnation
}
