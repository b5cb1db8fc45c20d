package admin

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
)

func TestARankerScansOneStepPerRequestAndDelaysTheNextScanByItsCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			names   = []string{"Bb", "a", "cbc"}
			steps   int
			failure error
		)
		s := newRanker(func(_ context.Context, after int64, _ int) ([]string, int64, error) {
			time.Sleep(100 * time.Millisecond)
			steps++
			return names[after : after+1], (after + 1) % int64(len(names)), failure
		}, func(name string) (string, int64) { return name, int64(len(name)) })
		ask := func(query string, wantSteps int, want ...string) adminapi.RankingPage {
			t.Helper()
			rows, page, err := s.page(httptest.NewRequest(http.MethodGet, "/?"+query, http.NoBody))
			if !errors.Is(err, failure) || steps != wantSteps || !slices.Equal(rows, want) || page.Counting != (want == nil) {
				t.Errorf("%q: got %q, %+v, %v after %d steps; want %q after %d", query, rows, page, err, steps, want, wantSteps)
			}
			return page
		}
		ask("", 1)
		failure = errors.New("away")
		ask("", 2)
		failure = nil
		ask("", 3)
		ask("", 4, "cbc", "Bb", "a")
		ask("limit=1&offset=1", 4, "Bb")
		if page := ask("filter=B&offset=1", 4, "Bb"); page.Total != 3 || page.Matched != 2 {
			t.Errorf("got %+v", page)
		}

		names[0] = "longest"
		time.Sleep(rescanDelayFactor * 300 * time.Millisecond)
		ask("limit=1", 5, "cbc")
		ask("limit=1", 6, "cbc")
		ask("limit=1", 7, "longest")
		time.Sleep(scanIdleTTL + time.Second)
		ask("", 8)
	})
}

func TestBadPageOfARankingIsRefused(t *testing.T) {
	r := newRig(t, "").attached()
	r.want(400, `limit is "1001"`, "GET /v1/status/topics?limit=1001")
	r.want(400, `offset is "-1"`, "GET /v1/status/groups?offset=-1")
	r.want(200, `"rows":[]`, "GET /v1/status/topics?filter=%00%ff&offset=5")
}

func TestVerdictGoesByTheWorstJob(t *testing.T) {
	for states, want := range map[string]adminapi.Verdict{
		"ok off":           {Level: adminapi.LevelOK, Summary: "keeping up", Detail: ""},
		"off off":          {Level: adminapi.LevelOK, Summary: "no jobs", Detail: "ask another whether housekeeping is keeping up"},
		"ok paused":        {Level: adminapi.LevelWarning, Summary: "on hold", Detail: "b is paused"},
		"paused saturated": {Level: adminapi.LevelWarning, Summary: "backlog", Detail: "a is paused, b is saturated"},
		"failing lagging":  {Level: adminapi.LevelTrouble, Summary: "failing", Detail: "a is failing, b is lagging"},
	} {
		a, b, _ := strings.Cut(states, " ")
		got := jobsVerdict([]adminapi.Job{{Name: "a", State: a}, {Name: "b", State: b}})
		if got.Level != want.Level || !strings.Contains(got.Summary, want.Summary) || got.Detail != want.Detail {
			t.Errorf("%s: got %+v, want %+v", states, got, want)
		}
	}
}
