package groups

import (
	"context"

	"github.com/ebbstream/ebb/internal/meta"
)

// Heartbeat renews a classic member's session. It does not block if the group is loaded.
func (c *Coordinator) Heartbeat(ctx context.Context, name string, who Identity, generation int32) error {
	var err error
	if c.ifLoaded(name, func(g group) { err = g.heartbeat(who, generation) }) {
		return err
	}
	return c.withGroup(ctx, name, ErrUnknownMember, func(e *entry) error {
		return e.step(func() error { return e.group.heartbeat(who, generation) })
	})
}

// Leave removes members, and returns the outcome for each.
func (c *Coordinator) Leave(ctx context.Context, name string, members []Identity) ([]error, error) {
	outcomes := make([]error, len(members))
	for i := range outcomes {
		outcomes[i] = ErrUnknownMember
	}
	err := c.withGroup(ctx, name, meta.ErrUnknownGroup, func(e *entry) error {
		return e.step(func() error {
			outcomes = e.group.leave(members...)
			return nil
		})
	})
	if err != nil && !isUnknownGroup(err) {
		return nil, err
	}
	return outcomes, nil
}
