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
	// surveyStep is about how many rows of the control plane one request may read.
	surveyStep = 20_000
	// A survey rests surveyRest times as long as it took, so that any number of
	// open pages cost the control plane a small share of one connection.
	surveyRest    = 10
	maxSurveyRest = 30 * time.Second
	// surveyLife is how long a survey that nobody asks for stays fit to show.
	surveyLife = time.Minute

	defaultPageRows = 100
)

// survey ranks all topics or all groups, in memory. No index could: a size or a
// lag changes with each write. Requests do the reading as they pass, a bounded
// step each, and are answered from the last survey that was finished.
type survey[Row any] struct {
	step func(ctx context.Context, after int64, limit int) (rows []Row, next int64, err error)
	rank func(Row) (name string, weight int64)

	turn          chan struct{} // holds a token while someone uses the rest
	asked         time.Time
	last, current *surveyed[Row] // nil if there is none
	restUntil     time.Time
}

// surveyed is one pass. It does not change once it is finished.
type surveyed[Row any] struct {
	rows  []Row
	began time.Time
	next  int64
	spent time.Duration
}

func newSurvey[Row any](step func(context.Context, int64, int) ([]Row, int64, error), rank func(Row) (string, int64)) *survey[Row] {
	return &survey[Row]{step: step, rank: rank, turn: make(chan struct{}, 1)}
}

// page returns the rows that r's query selects.
func (s *survey[Row]) page(r *http.Request) (rows []Row, page adminapi.RankingPage, err error) {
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
	filter := strings.ToLower(r.URL.Query().Get(adminapi.RankingParamFilter))
	for _, row := range all.rows {
		if name, _ := s.rank(row); filter == "" || strings.Contains(strings.ToLower(name), filter) {
			if page.Matched++; page.Matched > offset && len(rows) < limit {
				rows = append(rows, row)
			}
		}
	}
	return rows, page, nil
}

// latest takes a step if one is due, and returns the last finished survey, if any.
func (s *survey[Row]) latest(ctx context.Context) (*surveyed[Row], error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	now := time.Now()
	if now.Sub(s.asked) > surveyLife {
		s.last, s.current = nil, nil
	}
	if s.asked = now; s.last != nil && now.Before(s.restUntil) {
		return s.last, nil
	}

	pass := cmp.Or(s.current, &surveyed[Row]{began: now})
	rows, next, err := s.step(ctx, pass.next, surveyStep)
	if err != nil {
		return nil, err
	}
	pass.rows, pass.next, pass.spent = append(pass.rows, rows...), next, pass.spent+time.Since(now)
	if s.current = pass; next == 0 {
		slices.SortFunc(pass.rows, s.compare)
		s.last, s.current, s.restUntil = pass, nil, time.Now().Add(min(surveyRest*pass.spent, maxSurveyRest))
	}
	return s.last, nil
}

func (s *survey[Row]) compare(a, b Row) int {
	aName, aWeight := s.rank(a)
	bName, bWeight := s.rank(b)
	return cmp.Or(cmp.Compare(bWeight, aWeight), strings.Compare(aName, bName))
}
