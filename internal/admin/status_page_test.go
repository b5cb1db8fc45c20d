package admin

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
)

func TestABrowserWithoutTheTokenGetsTheFormAndNoLoginBox(t *testing.T) {
	r := newRig(t, "0123456789:abcdef") // the broker is still starting
	open := httptest.NewRequest(http.MethodGet, "/", http.NoBody)
	open.Header.Set("Accept", "text/html,*/*")
	form := httptest.NewRecorder()
	r.Handler.ServeHTTP(form, open)
	if form.Code != http.StatusUnauthorized || form.Header().Get("Content-Security-Policy") != pagePolicy {
		t.Errorf("got %d with %v", form.Code, form.Header())
	}
	for _, answer := range []*httptest.ResponseRecorder{form, r.want(401, "admin token", "GET /v1/status", "X-Requested-With", pageRequester)} {
		if got := answer.Header().Values("WWW-Authenticate"); !slices.Equal(got, []string{"Bearer"}) {
			t.Errorf("the challenges are %q", got)
		}
	}
	r.want(200, "import", "GET /page/main.js")
	for _, request := range []string{"GET /v1/status/group?name=g", "GET /page", "GET /page/", "GET /page/%2e%2e/v1/status", "GET /page/index.html", "POST /page/main.js"} {
		r.want(401, "admin token", request, "Accept", "text/html")
	}
}

func TestAnExactMatchOfTheFilterIsFirst(t *testing.T) {
	names := []string{"my-orders", "orders-2", "Orders", "other", "orders"}
	s := newRanker(func(context.Context, int64, int) ([]string, int64, error) { return names, 0, nil },
		func(name string) (string, int64) { return name, int64(len(name)) })
	for query, want := range map[string][]string{
		"filter=orders":                  {"orders", "Orders", "my-orders", "orders-2"},
		"filter=ORDERS":                  {"Orders", "orders", "my-orders", "orders-2"},
		"filter=orders&offset=1&limit=2": {"Orders", "my-orders"},
	} {
		rows, page, err := s.page(httptest.NewRequest(http.MethodGet, "/?"+query, http.NoBody))
		if err != nil || page.Matched != 4 || !slices.Equal(rows, want) {
			t.Errorf("%s: got %q, %+v, %v; want %q", query, rows, page, err, want)
		}
	}
}

func TestAGroupIsDescribedInPagesAndABadRequestIsRefused(t *testing.T) {
	r := newRig(t, "").attached()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	broker, err := membership.NewLeases(r.plane.DB).Join(t.Context(), meta.Broker{ID: 1}, time.Hour)
	must(err)
	claim, _, err := r.plane.Groups.Claim(t.Context(), "..", meta.Claimant{Incarnation: broker.Incarnation, Placement: membership.Coordinator, Create: true})
	must(err)
	r.want(200, `"state":"Empty","type":"classic","lag":0,"total_members":0,"members":[],"total_partitions":0,"partitions":[]`, "GET /v1/status/group?name=..")

	state := meta.GroupState{Phase: "Stable", ProtocolType: "connect", Members: []byte(`{"members":[{"id":"c"},{"id":"a"},{"id":"b","assignment":"/w=="}]}`)}
	must(r.plane.Groups.Save(t.Context(), claim, state))
	r.want(200, `"total_members":3,"members":[{"id":"b","client_id":"","host":"","partitions":0,"lag":0}]`, "GET /v1/status/group?name=..&member_offset=1&limit=1")
	r.want(200, `"total_members":3,"members":[]`, "GET /v1/status/group?name=..&member_offset=4")

	r.want(400, "name the group", "GET /v1/status/group")
	r.want(400, "UTF-8", "GET /v1/status/group?name=%ff")
	r.want(400, `limit is "1001"`, "GET /v1/status/group?name=..&limit=1001")
	r.want(400, `partition_offset is "-1"`, "GET /v1/status/group?name=..&partition_offset=-1")
	r.want(404, `group "none" does not exist`, "GET /v1/status/group?name=none")
}
