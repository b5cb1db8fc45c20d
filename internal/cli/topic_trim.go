package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ebbstream/ebb/internal/meta"
)

type topicTrimCmd struct {
	Topic     string   `arg:"" help:"Topic to trim."`
	Before    position `env:"-" selects:"" required:"" example:"7d" placeholder:"POSITION" help:"Delete what precedes this: an offset, -N to keep the last N, an age (7d), a time (2026-01-31T08:00:00Z), or end for everything."`
	Partition []index  `short:"p" selects:"" example:"0,1" placeholder:"N" help:"Partitions to trim (default: all)."`
}

type trimmedPartition struct {
	Partition int32 `json:"partition"`
	Start     int64 `json:"start"`
	Deleted   int64 `json:"deleted"` // records
}

// Run moves the start of each partition, and reports those that it moved even
// if others failed.
func (cmd *topicTrimCmd) Run(ctx context.Context, con *console, parent *topicCmd) error {
	return parent.do(ctx, con, func(ctx context.Context, c *client) error {
		trimmed, err := cmd.trim(ctx, c)
		if len(trimmed) == 0 {
			return err
		}
		if parent.JSON {
			return errors.Join(err, writeJSON(con.out, trimmed))
		}
		rows := [][]string{{"PARTITION", "START", "DELETED"}}
		for _, p := range trimmed {
			rows = append(rows, []string{formatInt(p.Partition), formatInt(p.Start), formatInt(p.Deleted)})
		}
		return errors.Join(err, con.table(rows))
	})
}

func (cmd *topicTrimCmd) trim(ctx context.Context, c *client) ([]trimmedPartition, error) {
	starts, ends, err := c.bounds(ctx, cmd.Topic, cmd.Partition)
	if err != nil {
		return nil, err
	}
	if cmd.Before.kind == atOffset && len(ends) > 1 && len(cmd.Partition) == 0 {
		return nil, usagef("an offset belongs to one partition, and topic %q has %d: say which, for example --partition=0", cmd.Topic, len(ends))
	}
	targets, err := c.locateForDeletion(ctx, cmd.Topic, cmd.Before, starts, ends)
	if err != nil {
		return nil, err
	}
	var request kadm.Offsets
	for partition, offset := range targets {
		request.AddOffset(cmd.Topic, partition, offset, -1)
	}
	responses, failed := c.admin.DeleteRecords(ctx, request)
	var trimmed []trimmedPartition
	for _, r := range responses.Sorted() {
		if errors.Is(r.Err, kerr.PolicyViolation) {
			return trimmed, fmt.Errorf("trim topic %q: %w\nTo allow that, and so also its retention limits: %s",
				cmd.Topic, meta.ErrCompactOnly, c.suggest("topic", "alter", cmd.Topic, "--set", "cleanup.policy=compact,delete"))
		}
		if r.Err != nil {
			failed = errors.Join(failed, fmt.Errorf("trim partition %d: %w", r.Partition, c.topicError(cmd.Topic, r.Err, "")))
			continue
		}
		trimmed = append(trimmed, trimmedPartition{r.Partition, r.LowWatermark, r.LowWatermark - starts[r.Partition]})
	}
	return trimmed, failed
}
