package admin

import (
	"log/slog"
	"net/http"
	"testing"

	"github.com/ebbstream/ebb/internal/catalog"
	"github.com/ebbstream/ebb/internal/meta"
)

func TestABadChangeOfSettingsIsRefusedWhole(t *testing.T) {
	r := newRig(t, "").attached()
	for request, text := range map[string]string{
		`PATCH /v1/config/cluster {}`: "nothing to change",
		`PATCH /v1/config/cluster {"set":{"dedupe.enable":"true","retention.ms":"soon"}}`:    `got "soon"`,
		`PATCH /v1/config/cluster {"set":{"retention.ms":"1"},"unset":["log.retention.ms"]}`: "log.retention.ms is named twice",
		`PATCH /v1/config/cluster {"set":{"retention.ms":1}}`:                                "its type is string",
		`PATCH /v1/config/prefixes/a {"set":{"dedupe.id.header":"\u0000"}}`:                  "control characters",
		`PATCH /v1/config/prefixes/a {"set":{"num.partitions":"2"},"dry_run":true}`:          "only on the cluster",
		`PATCH /v1/config/prefixes/a%00 {"unset":["retention.ms"]}`:                          "no topic's name begins with",
		`GET /v1/config/topics/a%FF`:                                                         "invalid topic name",
		`GET /v1/config/cluster?key=retension.ms`:                                            `unknown key "retension.ms"`,
		`GET /v1/config/cluster?all=please`:                                                  "want true or false",
	} {
		r.want(http.StatusBadRequest, text, request)
	}
	r.want(http.StatusNotFound, `topic "a" does not exist`, `PATCH /v1/config/topics/a {"unset":["retention.ms"]}`)
	r.want(http.StatusNotFound, "there is nothing at", `PATCH /v1/config/prefixes/ {"set":{"dedupe.enable":"true"}}`)

	r.want(http.StatusOK, `{"prefixes":[]}`, "GET /v1/config/prefixes")
	r.want(http.StatusOK, `"value":"false","source":"default"`, "GET /v1/config/cluster?key=dedupe.enable")
	if lines := r.logs.AtLeast(slog.LevelInfo); len(lines) > 0 {
		t.Errorf("logged %q", lines)
	}
}

func TestAChangeOfSettingsIsInEffectAndLoggedWhenItIsAnswered(t *testing.T) {
	r := newRig(t, "").attached()
	b := r.backend.Load()
	if _, err := r.plane.Topics.Create(t.Context(), meta.NewTopic{Name: "acme.orders"}); err != nil {
		t.Fatal(err)
	}
	wantDedupe := func(want bool, changes int) {
		t.Helper()
		topics, err := b.Catalog.Find(t.Context(), []catalog.Ref{{Name: "acme.orders"}})
		if err != nil || topics[0].Settings.Dedupe.Enable != want {
			t.Errorf("the catalog has %+v, %v; want dedupe %t", topics[0], err, want)
		}
		if lines := r.logs.Find(slog.LevelInfo, "settings changed", "acme.", "dedupe.enable"); len(lines) != changes {
			t.Errorf("logged %q, want %d changes", lines, changes)
		}
	}
	r.want(http.StatusOK, `{"losses":[]}`, `PATCH /v1/config/prefixes/acme. {"set":{"dedupe.enable":"true"},"dry_run":true}`)
	wantDedupe(false, 0)
	r.want(http.StatusOK, `{"settings":[{"key":"dedupe.enable","value":"true","source":"prefix","prefix":"acme."}]}`,
		`PATCH /v1/config/prefixes/acme. {"set":{"dedupe.enable":"true"}}`)
	wantDedupe(true, 1)
}
