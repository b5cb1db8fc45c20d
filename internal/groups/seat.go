package groups

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
)

// seat is a group's place in memory. There is at most one for a name, and it lasts
// while it holds a group or a request is using it.
type seat struct {
	c     *Coordinator
	name  string
	users int // guarded by the coordinator's mu

	// turn holds a token while someone loads, changes or writes for the group. It
	// is held across calls of the control plane, so a group takes one connection
	// at most, and no rebalance comes between a commit's check and its write.
	turn   chan struct{}
	weight int // what the group adds to the coordinator's bytes; guarded by turn

	// mu is all that a heartbeat takes, and is never held while waiting. It takes
	// both mu and turn to set group and claim, and either to read them.
	mu    sync.Mutex
	group *group // nil unless loaded; mu guards what it points to
	claim meta.GroupClaim
	timer *time.Timer
}

// withGroup runs use with the group's turn, after loading it if need be. A group
// that does not exist is created if ifMissing is nil, and otherwise gives that error.
func (c *Coordinator) withGroup(ctx context.Context, name string, ifMissing error, use func(*seat) error) error {
	return c.withSeat(ctx, name, func(s *seat) error {
		if s.group == nil {
			if err := s.load(ctx, ifMissing == nil); isUnknownGroup(err) {
				return ifMissing
			} else if err != nil {
				return err
			}
		}
		return use(s)
	})
}

func isUnknownGroup(err error) bool { return errors.Is(err, meta.ErrUnknownGroup) }

// withSeat runs use with the seat's turn. If the seat holds a group, its claim is good.
func (c *Coordinator) withSeat(ctx context.Context, name string, use func(*seat) error) error {
	s, err := c.pin(name)
	if err != nil {
		return err
	}
	defer c.unpin(s)
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-c.open.Done():
		return meta.ErrNotCoordinator
	case <-ctx.Done():
		return ctx.Err()
	}

	if !c.holds(s.claim) {
		s.unload(meta.ErrNotCoordinator)
	}
	err = use(s)
	if s.group != nil && s.group.vacant() {
		s.unload(meta.ErrNotCoordinator)
	}
	return err
}

// await makes a request whose answer may depend on the group's other members.
func await[T any](ctx context.Context, c *Coordinator, name string, ifMissing error, ask func(*group, chan<- answer[T]) error) (T, error) {
	var none T
	reply := make(chan answer[T], 1)
	if err := c.withGroup(ctx, name, ifMissing, func(s *seat) error {
		return s.step(func(g *group) error { return ask(g, reply) })
	}); err != nil {
		return none, err
	}
	select {
	case a := <-reply:
		return a.value, a.err
	case <-c.open.Done():
		return none, meta.ErrNotCoordinator
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// peek runs look if the group is in memory under a good claim, without waiting
// for its turn. look may renew sessions, and must change nothing else.
func (c *Coordinator) peek(name string, look func(*group)) bool {
	c.mu.Lock()
	s := c.seats[name]
	c.mu.Unlock()
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.group == nil || !c.holds(s.claim) {
		return false
	}
	look(s.group)
	return true
}

func (c *Coordinator) pin(name string) (*seat, error) {
	if err := meta.CheckGroupName(name); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.seats[name]
	if s == nil {
		if len(c.seats) >= c.limits.groups {
			return nil, ErrBrokerFull
		}
		s = &seat{c: c, name: name, turn: make(chan struct{}, 1)}
		c.seats[name] = s
	}
	s.users++
	return s, nil
}

func (c *Coordinator) unpin(s *seat) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The last user can read the group, as nobody is left to hold the turn.
	if s.users--; s.users == 0 && s.group == nil {
		delete(c.seats, s.name)
	}
}

func (c *Coordinator) allSeats() []*seat {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.seats))
}

// load claims the group and reads it.
func (s *seat) load(ctx context.Context, create bool) error {
	self, held := s.c.lease()
	if !held {
		return meta.ErrNotCoordinator
	}
	var (
		config = s.c.config
		claim  meta.GroupClaim
		state  meta.GroupState
	)
	if err := s.c.admitWrite(ctx, func(ctx context.Context) (err error) {
		claim, state, err = config.Store.Claim(ctx, s.name, meta.Claimant{
			Incarnation: self.Incarnation, Placement: membership.Coordinator, Create: create,
		})
		return err
	}); err != nil {
		return err
	}

	g := &group{initialDelay: config.InitialDelay, limits: s.c.limits, log: config.Logger.With("group", s.name)}
	if err := g.restore(state); err != nil {
		g.log.Warn("the members of a group have to join again", "error", err)
	} else if !g.vacant() {
		g.log.Info("took over a group", "generation", g.generation, "members", len(g.members))
	}
	s.locked(func() { s.group, s.claim = g, claim })
	return s.tick()
}

// unload forgets the group, if there is one, and gives its waiting requests err.
func (s *seat) unload(err error) {
	if s.group == nil {
		return
	}
	s.stopTimer()
	s.locked(func() {
		for _, m := range s.group.members {
			s.group.turnAway(m, err)
		}
		s.group.flush(err)
		s.group = nil
	})
	s.reweigh(0)
}

// step runs change and whatever is due after it, stores the result if it matters,
// and only then sends the answers. If it can't store, it unloads the group.
func (s *seat) step(change func(*group) error) error {
	var (
		g       = s.group
		refused error
		unsaved *meta.GroupState
	)
	s.locked(func() {
		refused = change(g)
		g.advance()
		if g.unsaved {
			unsaved, g.unsaved = new(g.state()), false
		}
	})
	if unsaved != nil {
		if err := s.save(*unsaved); err != nil {
			s.unload(err)
			return err
		}
	}
	s.locked(func() {
		g.flush(nil)
		s.reweigh(g.weight())
		s.setTimer(g.nextDue())
	})
	return refused
}

// tick is a step in which only time has passed.
func (s *seat) tick() error { return s.step(func(*group) error { return nil }) }

// save serves all members, so it does not end with the request that caused it.
func (s *seat) save(state meta.GroupState) error {
	err := s.c.admitWrite(s.c.open, func(ctx context.Context) error {
		return s.c.config.Store.Save(ctx, s.claim, state)
	})
	if err != nil && s.c.open.Err() != nil {
		return meta.ErrNotCoordinator
	}
	return err
}

// write runs a call of the control plane that changes offsets.
func (s *seat) write(ctx context.Context, call func(context.Context) error) error {
	began := time.Now()
	err := s.c.admitWrite(ctx, call)
	if errors.Is(err, meta.ErrNotCoordinator) {
		s.unload(err)
	} else if time.Since(began) > time.Second {
		// Heartbeats share a connection with commits, and were stuck behind them.
		s.locked(s.group.excuseSilence)
	}
	return err
}

func (s *seat) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *seat) reweigh(weight int) {
	s.c.bytes.Add(int64(weight - s.weight))
	s.weight = weight
}

// setTimer has the group ticked at due, or never if that is zero. A heartbeat only
// makes things due later, so it leaves the timer alone. The caller holds mu.
func (s *seat) setTimer(due time.Time) {
	if s.timer != nil {
		s.timer.Stop()
	}
	if !due.IsZero() && s.c.open.Err() == nil {
		s.timer = time.AfterFunc(time.Until(due), func() { s.c.spawn(func() { s.c.wake(s.name) }) })
	}
}

func (s *seat) stopTimer() { s.locked(func() { s.setTimer(time.Time{}) }) }
