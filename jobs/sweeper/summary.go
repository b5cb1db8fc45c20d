package sweeper

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/ebbstream/ebb/internal/logthrottle"
	"github.com/ebbstream/ebb/scheduler"
)

// summary counts the rows that were deleted since the last log line.
type summary struct {
	rows     map[string]int // by table; never 0
	throttle logthrottle.Throttle
}

func (s *summary) add(table string, rows int) {
	if rows > 0 {
		s.rows[table] += rows
	}
}

// logIfDue must follow idle cycles too, or the end of a burst would go unlogged.
func (s *summary) logIfDue(ctx context.Context, cycle *scheduler.Cycle) {
	if len(s.rows) == 0 {
		return
	}
	if _, ok := s.throttle.Allow(); !ok {
		return
	}
	var counts []slog.Attr
	for _, table := range slices.Sorted(maps.Keys(s.rows)) {
		counts = append(counts, slog.Int(table, s.rows[table]))
	}
	cycle.Logger().LogAttrs(ctx, slog.LevelInfo, "deleted expired rows", slog.GroupAttrs("rows", counts...))
	clear(s.rows)
}
