package admin

import (
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/testenv/released"
)

// bodies is the types that a route reads and writes.
type bodies struct{ in, out reflect.Type }

func bodiesOf[In, Out any](func(*backend, *http.Request, In) (Out, error)) bodies {
	return bodies{reflect.TypeFor[In](), reflect.TypeFor[Out]()}
}

func routeBodies() map[string]bodies {
	return map[string]bodies{
		"GET /v1/status":                           bodiesOf((*backend).status),
		"GET /v1/status/cycles":                    bodiesOf((*backend).recentCycles),
		"GET /v1/status/topics":                    bodiesOf((*backend).largestTopics),
		"GET /v1/status/groups":                    bodiesOf((*backend).slowestGroups),
		"GET /v1/status/group":                     bodiesOf((*backend).describeGroup),
		"GET /v1/jobs":                             bodiesOf((*backend).listJobs),
		"POST /v1/jobs/{name}/run":                 bodiesOf((*backend).runJob),
		"POST /v1/jobs/{name}/pause":               bodiesOf((*backend).pauseJob),
		"POST /v1/jobs/{name}/resume":              bodiesOf((*backend).resumeJob),
		"GET /v1/config/prefixes":                  bodiesOf((*backend).listPrefixes),
		"GET /v1/config/cluster":                   bodiesOf((*backend).getSettings),
		"GET /v1/config/prefixes/{prefix}":         bodiesOf((*backend).getSettings),
		"GET /v1/config/topics/{topic}":            bodiesOf((*backend).getSettings),
		"PATCH /v1/config/cluster":                 bodiesOf((*backend).changeSettings),
		"PATCH /v1/config/prefixes/{prefix}":       bodiesOf((*backend).changeSettings),
		"PATCH /v1/config/topics/{topic}":          bodiesOf((*backend).changeSettings),
		"GET /v1/delayed/{topic}":                  bodiesOf((*backend).listDelayed),
		"POST /v1/delayed/{topic}/cancel":          bodiesOf((*backend).cancelDelayed),
		"POST /v1/delayed/{topic}/reschedule":      bodiesOf((*backend).rescheduleDelayed),
		"GET /v1/delayed/{topic}/{id}":             bodiesOf((*backend).showDelayed),
		"POST /v1/delayed/{topic}/{id}/cancel":     bodiesOf((*backend).cancelDelayed),
		"POST /v1/delayed/{topic}/{id}/reschedule": bodiesOf((*backend).rescheduleDelayed),
		"GET /v1/explain/{topic}":                  bodiesOf((*backend).explainTopic),
		"GET /v1/explain/{topic}/storage":          bodiesOf((*backend).explainStorage),
		"GET /v1/explain/{topic}/erasure":          bodiesOf((*backend).explainErasure),
		"POST /v1/upgrade":                         bodiesOf((*backend).upgrade),
		"POST /v1/check":                           {reflect.TypeFor[adminapi.CheckRequest](), reflect.TypeFor[adminapi.CheckEvent]()},
		"GET /v1/acls":                             bodiesOf((*backend).listACLs),
		"POST /v1/acls":                            bodiesOf((*backend).addACLs),
		"POST /v1/acls/delete":                     bodiesOf((*backend).deleteACLs),
		"GET /v1/quotas":                           bodiesOf((*backend).listQuotas),
		"POST /v1/quotas":                          bodiesOf((*backend).setQuota),
		"GET /v1/undo":                             bodiesOf((*backend).listUndoable),
		"POST /v1/undo/topic/{topic}":              bodiesOf((*backend).undoTopic),
		"POST /v1/undo/trim/{topic}":               bodiesOf((*backend).undoTrims),
		"GET /v1/events":                           bodiesOf((*backend).listEvents),
		"GET /v1/users":                            bodiesOf((*backend).listUsers),
		"PUT /v1/users/{name}":                     bodiesOf((*backend).setUser),
		"DELETE /v1/users/{name}":                  bodiesOf((*backend).deleteUser),
	}
}

func routeParameters() map[string][]string {
	var (
		ranking  = []string{adminapi.RankingParamFilter, adminapi.RankingParamOffset, adminapi.RankingParamLimit}
		settings = []string{adminapi.SettingsParamAll, adminapi.SettingsParamKey}
		delayed  = []string{
			adminapi.DelayedParamPartition, adminapi.DelayedParamKey, adminapi.DelayedParamFrom, adminapi.DelayedParamUntil,
			adminapi.DelayedParamAll, adminapi.DelayedParamAfter, adminapi.DelayedParamLimit,
		}
	)
	return map[string][]string{
		"GET /v1/status/topics":               ranking,
		"GET /v1/status/groups":               ranking,
		"GET /v1/status/group":                {adminapi.GroupParamName, adminapi.GroupParamMemberOffset, adminapi.GroupParamPartitionOffset, adminapi.RankingParamLimit},
		"GET /v1/config/cluster":              settings,
		"GET /v1/config/prefixes/{prefix}":    settings,
		"GET /v1/config/topics/{topic}":       settings,
		"GET /v1/delayed/{topic}":             delayed,
		"POST /v1/delayed/{topic}/cancel":     delayed,
		"POST /v1/delayed/{topic}/reschedule": delayed,
		"GET /v1/explain/{topic}":             {adminapi.ExplainParamFrom},
		"GET /v1/explain/{topic}/storage":     {adminapi.StorageParamSample},
		"GET /v1/undo":                        {adminapi.UndoParamTopic},
		"GET /v1/events":                      eventParameters(),
	}
}

func TestEachQueryParameterIsInTheRecord(t *testing.T) {
	recorded := slices.Concat(slices.Collect(maps.Values(routeParameters()))...)
	sources, _ := filepath.Glob("../adminapi/*.go")
	var declared [][]string
	for _, path := range sources {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		declared = append(declared, regexp.MustCompile(`(\w+Param\w+) += "(.*?)"`).FindAllStringSubmatch(string(source), -1)...)
	}
	if len(declared) == 0 {
		t.Fatal("found no parameter in package adminapi")
	}
	for _, constant := range declared {
		if !slices.Contains(recorded, constant[2]) {
			t.Errorf("%s is new: add it to routeParameters", constant[1])
		}
	}
}

func TestRoutesAreAsReleased(t *testing.T) {
	lines := released.Fields("an error has ", reflect.TypeFor[adminapi.Error]())
	for _, route := range routes() {
		lines = append(lines, route.pattern)
		for _, name := range routeParameters()[route.pattern] {
			lines = append(lines, route.pattern+" takes ?"+name)
		}
		if types, ok := routeBodies()[route.pattern]; ok {
			lines = slices.Concat(lines, released.Fields(route.pattern+" takes ", types.in), released.Fields(route.pattern+" gives ", types.out))
		} else if route.pattern != "GET /{$}" {
			t.Errorf("%s is new: add it to routeBodies, so that its fields are recorded", route.pattern)
		}
	}

	server := NewServer(Config{Metrics: prometheus.NewRegistry(), Ready: func() error { return nil }, Logger: slog.New(slog.DiscardHandler)})
	for _, path := range []string{"/metrics", "/healthz", "/readyz"} {
		answer := httptest.NewRecorder()
		if server.Handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil)); answer.Code == http.StatusOK {
			lines = append(lines, "GET "+path)
		}
	}
	released.Check(t, "../../testdata/released/routes.txt", lines)
}
