package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ebbstream/ebb/internal/units"
)

// position is a place in each partition of a topic.
type position struct {
	kind   positionKind
	offset int64          // atOffset: the offset; beforeEnd: how many records
	time   time.Time      // atTime
	age    *time.Duration // atTime, if the time was given as an age
}

type positionKind int

const (
	atStart positionKind = iota
	atEnd
	atOffset
	beforeEnd
	atTime
)

// moves reports whether the position can be at another offset when it is next located.
func (p position) moves() bool { return p.kind != atStart && p.kind != atOffset }

func parsePosition(s string) (position, error) {
	text := strings.TrimSpace(s)
	switch strings.ToLower(text) {
	case "start", "beginning", "earliest":
		return position{kind: atStart}, nil
	case "end", "latest":
		return position{kind: atEnd}, nil
	}
	digits, negative := strings.CutPrefix(text, "-")
	if n, err := strconv.ParseUint(digits, 10, 63); err == nil {
		if negative {
			return position{kind: beforeEnd, offset: int64(n)}, nil
		}
		return position{kind: atOffset, offset: int64(n)}, nil
	}
	if age, err := units.ParseDuration(digits); err == nil {
		return position{kind: atTime, time: time.Now().Add(-age), age: &age}, nil
	}
	if t, err := time.Parse(time.RFC3339, strings.Replace(text, " ", "T", 1)); err == nil {
		return position{kind: atTime, time: t}, nil
	}
	return position{}, fmt.Errorf("%q is not start, end, an offset, -N for N before the end, an age such as 2h, "+
		"or a time with its zone such as 2026-01-31T08:00:00Z", s)
}

// locate turns a position into an offset, at most the end, for each partition of
// ends. An offset that is beyond every end is a mistake.
func (c *client) locate(ctx context.Context, topic string, p position, starts, ends offsets) (offsets, error) {
	var (
		byTime, recordEnds offsets
		err                error
	)
	switch p.kind {
	case beforeEnd:
		recordEnds, err = c.listOffsets(ctx, topic, func(ctx context.Context, _ ...string) (kadm.ListedOffsets, error) {
			var partitions kadm.TopicsSet
			partitions.Add(topic, ends.partitions()...)
			return c.listRecordEnds(ctx, partitions)
		})
	case atTime:
		byTime, err = c.listOffsets(ctx, topic, func(ctx context.Context, topics ...string) (kadm.ListedOffsets, error) {
			// A negative time would mean one of Kafka's special queries.
			return c.admin.ListOffsetsAfterMilli(ctx, max(p.time.UnixMilli(), 0), topics...)
		})
	case atStart, atEnd, atOffset:
	}
	if err != nil {
		return nil, err
	}
	found, furthest := offsets{}, int64(0)
	for partition, end := range ends {
		furthest = max(furthest, end)
		switch p.kind {
		case atStart:
			found[partition] = starts[partition]
		case atEnd:
			found[partition] = end
		case atOffset:
			found[partition] = min(p.offset, end)
		case beforeEnd:
			found[partition] = max(min(end, recordEnds[partition])-p.offset, starts[partition])
		case atTime:
			found[partition] = min(byTime[partition], end)
		}
	}
	if p.kind == atOffset && p.offset > furthest {
		return nil, fmt.Errorf("offset %d is beyond the end of topic %q, which is at %d", p.offset, topic, furthest)
	}
	return found, nil
}
