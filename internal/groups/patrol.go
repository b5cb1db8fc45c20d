package groups

import (
	"context"
	"time"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
)

const (
	patrolInterval = 2 * time.Second
	// A patrol looks at so many stored groups, and adopts at most so many of them.
	patrolPage   = 1000
	maxAdoptions = 100
)

// patrol does for groups what no request would.
func (c *Coordinator) patrol() {
	ticker := time.NewTicker(patrolInterval)
	defer ticker.Stop()
	var after meta.GroupID
	for {
		select {
		case <-ticker.C:
		case <-c.open.Done():
			return
		}
		c.dropLapsed()
		after = c.adopt(after)
	}
}

// dropLapsed sends the waiting members of groups whose claim has ended to look
// for the new coordinator.
func (c *Coordinator) dropLapsed() {
	for _, s := range c.allSeats() {
		var lapsed bool
		s.locked(func() { lapsed = s.group != nil && !c.holds(s.claim) })
		if lapsed {
			c.wake(s.name)
		}
	}
}

// wake takes the steps that are due in a group, if it is in memory.
func (c *Coordinator) wake(name string) {
	c.postpone(c.withSeat(c.open, name, func(s *seat) error {
		if s.group == nil {
			return nil
		}
		return s.tick()
	}))
}

// adopt loads the groups on one page that have members, fall to this broker and
// are not in memory, so that members who are gone expire. It returns where the
// next page begins.
func (c *Coordinator) adopt(after meta.GroupID) meta.GroupID {
	self, held := c.lease()
	if !held {
		return after
	}
	ctx, cancel := context.WithTimeout(c.open, storeTimeout)
	defer cancel()
	page, err := c.config.Store.List(ctx,
		meta.GroupPage{After: after, Limit: patrolPage, WithMembers: true}, membership.Coordinator)
	if err != nil {
		c.postpone(err)
		return after
	}
	adopted := 0
	for _, g := range page {
		if adopted == maxAdoptions || ctx.Err() != nil {
			return after
		}
		if g.Coordinator.Incarnation == self.Incarnation && !c.peek(g.Name, func(*group) {}) {
			c.postpone(c.withGroup(ctx, g.Name, meta.ErrUnknownGroup, func(*seat) error { return nil }))
			adopted++
		}
		after = g.ID
	}
	if len(page) < patrolPage {
		return 0
	}
	return after
}

// postpone notes a failure, if any, that a later patrol makes up for. An outage of
// the control plane is for the broker's heartbeat to report.
func (c *Coordinator) postpone(err error) {
	if err != nil && c.open.Err() == nil {
		c.config.Logger.Debug("postponed the upkeep of a group", "error", err)
	}
}
