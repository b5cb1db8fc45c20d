package admin

import (
	"encoding/base64"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/audit"
	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/events"
	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/reports"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig calls a server's handler, with no socket.
type rig struct {
	*Server
	t     *testing.T
	plane *metastore.Store // once it is attached
	logs  testenv.Logs
}

func newRig(t *testing.T, token string) *rig {
	r := &rig{t: t}
	r.Server = NewServer(Config{
		Metrics: prometheus.NewRegistry(), Ready: func() error { return nil }, Logger: r.logs.Logger(),
		Token: token, Hosts: []string{"", "ebb-1.example"},
	})
	return r
}

func (r *rig) attached() *rig {
	plane, err := metastore.Open(r.t.Context(), metastore.Config{DSN: filepath.Join(r.t.TempDir(), "ebb.db")})
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { plane.Close() })
	r.plane = plane
	access, err := auth.Open(r.t.Context(), auth.NewStore(plane.DB))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { access.Close() })
	r.Attach(Backend{ControlPlane: partsOf(plane), Access: access, Catalog: catalog.New(plane.Topics)})
	return r
}

func partsOf(plane *metastore.Store) ControlPlane {
	return ControlPlane{
		Undo: plane.Undo, Events: events.NewLog(plane.DB),
		Topics: plane.Topics, Retention: plane.Retention, Delayed: plane.Delayed, Transactions: plane.Transactions, Brokers: membership.NewLeases(plane.DB),
		Access: auth.NewStore(plane.DB), Reports: reports.New(plane.DB), Index: audit.NewIndex(plane.DB, plane.Cluster.ID()),
	}
}

// want sends "METHOD PATH [BODY]" with headers given as name, value, name, value.
// It checks the status, and that the answer or its error message holds text.
func (r *rig) want(status int, text, request string, headers ...string) *httptest.ResponseRecorder {
	r.t.Helper()
	method, rest, _ := strings.Cut(request, " ")
	path, body, _ := strings.Cut(rest, " ")
	req := httptest.NewRequest(method, "http://127.0.0.1:9644"+path, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		if req.Header.Set(headers[i], headers[i+1]); headers[i] == "Host" {
			req.Host = headers[i+1]
		}
	}
	answer := httptest.NewRecorder()
	r.Handler.ServeHTTP(answer, req)
	got := answer.Body.String()
	if refusal := new(adminapi.Error); answer.Code != http.StatusOK {
		if err := json.Unmarshal(answer.Body.Bytes(), refusal); err != nil || refusal.Status != answer.Code {
			r.t.Errorf("%.80q: %q is not an error of the API", request, got)
		}
		got = refusal.Message
	}
	if answer.Code != status || !strings.Contains(got, text) {
		r.t.Errorf("%.80q %q: got %d %q, want %d with %q", request, headers, answer.Code, got, status, text)
	}
	return answer
}

func TestAPIIsUnavailableBeforeTheStartAndInAnOutage(t *testing.T) {
	r := newRig(t, "")
	r.want(200, "ok", "GET /healthz")
	r.want(503, "starting", "GET /v1/users")
	r.attached().want(200, `{"users":[]}`, "GET /v1/users")
	r.plane.Close()
	r.want(503, "storage is unavailable", "GET /v1/users")
}

func TestTokenProtectsAllButMetricsAndProbes(t *testing.T) {
	const token = "0123456789:abcdef"
	r := newRig(t, token).attached()
	basic := func(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }
	for _, path := range []string{"/metrics", "/healthz", "/readyz"} {
		r.want(200, "", "GET "+path)
	}
	for _, request := range []string{"GET /", "GET /v1/users", "GET /v1/none", "DELETE /v1/users/ann", "GET /metrics/x", "POST /healthz"} {
		for _, wrong := range []string{"", "Bearer ", "Bearer " + token[1:], "Bearer " + token + "0", token, basic(token + ":")} {
			if answer := r.want(401, "admin token", request, "Authorization", wrong); !strings.HasPrefix(answer.Header().Get("WWW-Authenticate"), "Basic") {
				t.Error("a browser would not ask for the token")
			}
		}
	}
	for _, right := range []string{"Bearer " + token, "bearer " + token, basic("anyone:" + token)} {
		r.want(200, "users", "GET /v1/users", "Authorization", right, "Host", "any.example")
	}
	// A browser repeats a password that it was given once, whichever page asks.
	r.want(403, "another site", "DELETE /v1/users/ann", "Authorization", basic(":"+token), "Sec-Fetch-Site", "cross-site")
}

func TestAnotherSiteCannotDriveAnOpenAPI(t *testing.T) {
	r := newRig(t, "").attached()
	const set = `PUT /v1/users/ann {"password":"long enough"}`
	r.want(403, "another site", set, "Sec-Fetch-Site", "same-site")
	r.want(403, "another site", set, "Origin", "http://other.example")
	for _, site := range []string{"cross-site", "same-site"} {
		r.want(403, "another site", "GET /v1/users", "Sec-Fetch-Site", site)
		r.want(200, "", "GET /", "Sec-Fetch-Site", site)
	}
	r.want(200, "users", "GET /v1/users", "Sec-Fetch-Site", "none")
	for _, host := range []string{"other.example:9644", "localhost.other.example", "127.0.0.1.other.example", ""} {
		r.want(403, "--admin-token", "GET /v1/users", "Host", host)
		r.want(200, "", "GET /metrics", "Host", host)
	}
	for _, host := range []string{"localhost:9644", "[::1]:9644", "127.0.0.1", "EBB-1.example.:80"} {
		r.want(200, `{"users":[]}`, "GET /v1/users", "Host", host)
	}
	r.want(200, "ann", set, "Origin", "http://127.0.0.1:9644", "Sec-Fetch-Site", "same-origin")
}

func TestBadRequestIsRefusedWithItsCauseAndWithoutItsPassword(t *testing.T) {
	r := newRig(t, "").attached()
	for body, cause := range map[string]string{
		``:                                        "nothing to set",
		`{"pasword":"hunter22"}`:                  `unknown field "pasword"`,
		`{"password":hunter22}`:                   "byte 13",
		`{"password":"hunter22"} {}`:              "one JSON value",
		`{"password":22222222}`:                   `"password" can't take this JSON number`,
		`"hunter22"`:                              "must be an object",
		"{\"password\":\"hunter22\xff\"}":         "UTF-8",
		`{"password":"hunter2"}`:                  "8 to 256 bytes",
		`{"password":"hunter22","role":"wizard"}`: `"wizard" is not restricted, client or admin`,
	} {
		if answer := r.want(400, cause, "PUT /v1/users/ann "+body); strings.Contains(answer.Body.String(), "hunter") {
			t.Errorf("the password is in %q", answer.Body)
		}
	}
	r.want(413, "limit", "PUT /v1/users/ann "+strings.Repeat(" ", maxBody+1))
	r.want(400, `"a\x00"`, "DELETE /v1/users/a%00")
	r.want(404, "needs a password", `PUT /v1/users/ann {"role":"admin"}`)
	r.want(404, `"/v1/none"`, "GET /v1/none")
	r.want(405, "PUT or DELETE", "POST /v1/users/ann")
	r.want(200, `{"users":[]}`, "GET /v1/users")
}

func TestUsersAreSetListedAndDeleted(t *testing.T) {
	r := newRig(t, "").attached()
	r.want(200, `{"name":"ann","role":"client","created":true}`, `PUT /v1/users/ann {"password":"hunter22"}`)
	r.want(200, `{"name":"ann","role":"admin","created":false}`, `PUT /v1/users/ann {"role":"admin"}`)
	r.want(200, `{"users":[{"name":"ann","role":"admin"}]}`, "GET /v1/users")
	r.want(200, "{}", "DELETE /v1/users/ann")
	r.want(404, `unknown user "ann"`, "DELETE /v1/users/ann")
	if len(r.logs.Find(slog.LevelInfo, "user=ann")) != 3 || strings.Contains(r.logs.String(), "hunter22") {
		t.Errorf("want a line for each change and no password in:\n%s", &r.logs)
	}
}

func TestHandlersThatHangOrPanicAreContained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "")
		r.Attach(Backend{})
		r.Handler = r.api([]route{
			handle("GET /hang", func(_ *backend, r *http.Request, _ adminapi.Empty) (adminapi.Empty, error) {
				<-r.Context().Done()
				return adminapi.Empty{}, r.Context().Err()
			}),
			handle("GET /panic", func(*backend, *http.Request, adminapi.Empty) (adminapi.Empty, error) { panic("a bug") }),
		})
		var hanging sync.WaitGroup
		for range maxRequests {
			hanging.Go(func() { r.want(504, "timed out", "GET /hang") })
		}
		synctest.Wait()
		r.want(503, "in progress", "GET /panic")
		hanging.Wait()
		r.want(500, "log", "GET /panic")
		if len(r.logs.Find(slog.LevelError, "a bug")) != 1 {
			t.Errorf("the panic is not in the log:\n%s", &r.logs)
		}
	})
}
