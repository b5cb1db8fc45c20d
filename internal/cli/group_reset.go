package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

type groupResetCmd struct {
	Group     string   `arg:"" help:"Group whose offsets to move."`
	To        position `selects:"" required:"" example:"start" placeholder:"POSITION" help:"Where it is to go on in each partition: start, end, an offset, -N for N before the end, an age (2h) or a time (2026-01-31T08:00:00Z)."`
	Topic     []string `short:"t" selects:"" placeholder:"TOPIC" help:"Topics to move it in (default: all in which it has an offset)."`
	Partition []index  `short:"p" selects:"" example:"0,1" placeholder:"N" help:"Partitions to move it in (default: all)."`
	DryRun    bool     `help:"Show the new offsets, and change nothing."`
}

type movedOffset struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Old       *int64 `json:"old"` // null if none was committed
	New       int64  `json:"new"`
	Lag       int64  `json:"lag"`
}

// Run moves all of the offsets in one commit. That creates a group that does not exist.
func (cmd *groupResetCmd) Run(ctx context.Context, con *console, parent *groupCmd) error {
	return parent.do(ctx, con, func(ctx context.Context, c *client) error {
		moves, err := cmd.plan(ctx, c)
		if err == nil && !cmd.DryRun {
			err = cmd.commit(ctx, c, moves)
		}
		if err != nil {
			return wrapOperation("reset group", cmd.Group, c.groupError(cmd.Group, err))
		}
		if cmd.DryRun {
			defer con.notef("This was a dry run: nothing has changed.")
		}
		if parent.JSON {
			return writeJSON(con.out, moves)
		}
		rows := [][]string{{"TOPIC", "PARTITION", "OLD", "NEW", "LAG"}}
		for _, m := range moves {
			rows = append(rows, []string{m.Topic, formatInt(m.Partition), formatOffset(m.Old), formatInt(m.New), formatInt(m.Lag)})
		}
		return con.table(rows)
	})
}

func (cmd *groupResetCmd) plan(ctx context.Context, c *client) ([]movedOffset, error) {
	if err := cmd.checkIdle(ctx, c); err != nil {
		return nil, err
	}
	committed, err := c.admin.FetchOffsets(ctx, cmd.Group)
	if err != nil {
		return nil, err
	}
	topics := slices.Compact(slices.Sorted(slices.Values(cmd.Topic)))
	if len(topics) == 0 {
		topics = slices.Sorted(maps.Keys(committed))
	}
	if len(topics) == 0 {
		return nil, errors.New("it has no offsets: name a topic with --topic")
	}

	var moves []movedOffset
	for _, topic := range topics {
		starts, ends, err := c.bounds(ctx, topic, cmd.Partition)
		if err != nil {
			return nil, err
		}
		targets, err := c.locateForGroup(ctx, topic, cmd.To, starts, ends)
		if err != nil {
			return nil, err
		}
		for _, partition := range targets.partitions() {
			move := movedOffset{Topic: topic, Partition: partition, New: max(targets[partition], starts[partition])}
			move.Lag = ends[partition] - move.New
			if old, ok := committed.Lookup(topic, partition); ok {
				move.Old = committedOffset(old.At)
			}
			moves = append(moves, move)
		}
	}
	return moves, nil
}

// checkIdle refuses a group with members, and a missing one unless topics are named.
func (cmd *groupResetCmd) checkIdle(ctx context.Context, c *client) error {
	described, err := c.admin.DescribeGroups(ctx, cmd.Group)
	group := described[cmd.Group]
	err = cmp.Or(err, group.Err)
	if isMissing(group.State, err) {
		others, err := c.describeConsumerGroups(ctx, cmd.Group)
		if len(others[cmd.Group].Members) > 0 {
			return kerr.NonEmptyGroup
		}
		if err != nil || len(others) > 0 {
			return err
		}
	}
	switch {
	case len(group.Members) > 0:
		return kerr.NonEmptyGroup
	case errors.Is(err, kerr.GroupIDNotFound) && len(cmd.Topic) > 0:
		c.con.notef("Group %q is new.", cmd.Group)
		return nil
	}
	return err
}

func (cmd *groupResetCmd) commit(ctx context.Context, c *client, moves []movedOffset) error {
	var request kadm.Offsets
	for _, m := range moves {
		request.AddOffset(m.Topic, m.Partition, m.New, -1)
	}
	err := c.admin.CommitAllOffsets(ctx, cmd.Group, request)
	if errors.Is(err, kerr.UnknownMemberID) { // a member joined since the check
		return kerr.NonEmptyGroup
	}
	return err
}
