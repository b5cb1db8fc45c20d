package admin

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
)

const (
	// scanStepRows is about how many rows of the control plane one request may read.
	scanStepRows = 20_000
	// The next scan waits rescanDelayFactor times as long as the last one took, so that
	// any number of open pages use a small share of one control plane connection.
	rescanDelayFactor = 10
	maxRescanDelay    = 30 * time.Second
	// scanIdleTTL is how long a scan is kept without a request for it.
	scanIdleTTL = time.Minute

	defaultPageRows = 100
)

// ranker sorts all topics or all groups, in memory. No index could: a size or a
// lag changes with each write. It has no goroutine: each request advances the current
// scan by one bounded step, and is answered from the last complete scan.
type ranker[Row any] struct {
	step func(ctx context.Context, after int64, limit int) (rows []Row, next int64, err error)
	rank func(Row) (name string, weight int64)

	lock          chan struct{} // a mutex for the fields below, whose wait can be cancelled
	lastRequest   time.Time
	last, current *scan[Row] // nil if there is none
	rescanAt      time.Time
}

// scan is one pass over all rows. It is immutable once it is complete.
type scan[Row any] struct {
	rows  []Row
	began time.Time
	next  int64
	spent time.Duration
}

func newRanker[Row any](step func(context.Context, int64, int) ([]Row, int64, error), rank func(Row) (string, int64)) *ranker[Row] {
	return &ranker[Row]{step: step, rank: rank, lock: make(chan struct{}, 1)}
}

// page returns the rows that r's query selects.
func (s *ranker[Row]) page(r *http.Request) (rows []Row, page adminapi.RankingPage, err error) {
	offset, err := queryNumber(r, adminapi.RankingParamOffset, 0, 0, math.MaxInt32)
	if err != nil {
		return nil, page, err
	}
	limit, err := queryNumber(r, adminapi.RankingParamLimit, defaultPageRows, 0, adminapi.MaxPageRows)
	if err != nil {
		return nil, page, err
	}
	all, err := s.latest(r.Context())
	if all == nil {
		return nil, adminapi.RankingPage{Counting: true}, err
	}

	page = adminapi.RankingPage{Total: len(all.rows), Age: inSeconds(time.Since(all.began))}
	matches := s.matching(all.rows, r.URL.Query().Get(adminapi.RankingParamFilter))
	page.Matched = len(matches)
	return pageOf(matches, offset, limit), page, nil
}

// matching returns the rows whose names contain filter, ignoring case. The one with exactly
// that name is first, then those that differ from it only in case, then the rest.
func (s *ranker[Row]) matching(rows []Row, filter string) []Row {
	if filter == "" {
		return rows
	}
	var exact, folded, rest []Row
	lowerFilter := strings.ToLower(filter)
	for _, row := range rows {
		name, _ := s.rank(row)
		switch lower := strings.ToLower(name); {
		case name == filter:
			exact = append(exact, row)
		case lower == lowerFilter:
			folded = append(folded, row)
		case strings.Contains(lower, lowerFilter):
			rest = append(rest, row)
		}
	}
	return slices.Concat(exact, folded, rest)
}

// latest takes a step if one is due, and returns the last complete scan, if any.
func (s *ranker[Row]) latest(ctx context.Context) (*scan[Row], error) {
	select {
	case s.lock <- struct{}{}:
		defer func() { <-s.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	now := time.Now()
	if now.Sub(s.lastRequest) > scanIdleTTL {
		s.last, s.current = nil, nil
	}
	if s.lastRequest = now; s.last != nil && now.Before(s.rescanAt) {
		return s.last, nil
	}

	pass := cmp.Or(s.current, &scan[Row]{began: now})
	rows, next, err := s.step(ctx, pass.next, scanStepRows)
	if err != nil {
		return nil, err
	}
	pass.rows, pass.next, pass.spent = append(pass.rows, rows...), next, pass.spent+time.Since(now)
	if s.current = pass; next == 0 {
		slices.SortFunc(pass.rows, s.compare)
		s.last, s.current, s.rescanAt = pass, nil, time.Now().Add(min(rescanDelayFactor*pass.spent, maxRescanDelay))
	}
	return s.last, nil
}

func (s *ranker[Row]) compare(a, b Row) int {
	aName, aWeight := s.rank(a)
	bName, bWeight := s.rank(b)
	return cmp.Or(cmp.Compare(bWeight, aWeight), strings.Compare(aName, bName))
}
