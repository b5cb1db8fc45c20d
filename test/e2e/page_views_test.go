package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/test/harness"
)

// These are parts of TestStatusPageInABrowser.

func pageAsksForTheToken(t *testing.T, tab *browser) {
	s := harness.EmbeddedStack(t)
	b := s.Start("--admin-token", harness.AdminToken)
	b.Write("payroll", "x")
	signIn := func(token string) {
		tab.typeInto("#token", token)
		tab.click("#sign-in button")
	}
	wantNothingOfTheCluster := func() {
		t.Helper()
		if page := tab.eval(`document.documentElement.textContent`); strings.Contains(page, "payroll") || strings.Contains(page, "1001") {
			t.Errorf("without the token the page holds %q", page)
		}
	}

	for _, wrong := range []string{"пароль", harness.AdminToken[1:]} {
		tab.visit("about:blank")
		tab.visit("http://" + b.HTTP + "/#topic=payroll")
		tab.awaitText("body", "Sign in", "needs its admin token", "--admin-token")
		signIn(wrong)
		tab.awaitText("#verdict", "That token is wrong")
		wantNothingOfTheCluster()
	}
	tab.wantReadable("wrong-token")
	signIn(" " + harness.AdminToken + " ")
	tab.awaitText("main", "payroll", "kept until")
	tab.visit("about:blank")
	tab.visit("http://" + b.HTTP)
	tab.awaitText("#topics", "payroll")

	const newToken = "another-token-of-some-length"
	b.Stop()
	s.Start("--admin-token", newToken, "--http="+b.HTTP)
	tab.awaitText("#verdict", "The admin token has changed")
	wantNothingOfTheCluster()
	tab.wantReadable("changed-token")
	signIn(newToken)
	tab.awaitText("#topics", "payroll")
}

func pageLeadsToAFirstTopic(t *testing.T, tab *browser) {
	b := harness.EmbeddedStack(t).Start()
	tab.visit("http://" + b.HTTP)
	tab.awaitText("main", "Write your first record", b.Kafka, "No groups yet")
	tab.wantReadable("empty")

	produce, consume, _ := strings.Cut(tab.eval(`document.querySelector("#start pre").innerText`), "\n")
	harness.Ebb(strings.Fields(strings.TrimPrefix(produce, "echo hello | ebb "))...).WithInput("hello\n").Succeeds(t)
	harness.WantEqual(t, "what the second command prints", harness.Ebb(strings.Fields(consume)[1:]...).Succeeds(t), "hello\n")
	tab.awaitText("main", "greetings", "readers")
	tab.await(`document.querySelector("#start").hidden`)
}

func pageExplainsATopic(t *testing.T, tab *browser) {
	b := harness.EmbeddedStack(t).Start()
	b.RunConfig("set --prefix shop. retention.bytes=1073741824")
	b.CreateTopicWith("shop.orders", 600, "retention.ms=90000000", "retention.consumed.enable=true")
	b.CreateTopicWith("prices", 1, "cleanup.policy=compact")
	commitAt(b, "billing", "shop.orders", 0)
	producer := b.ManualPartitionClient(kgo.TransactionalID(hostileMarkup), kgo.TransactionTimeout(10*time.Minute))
	harness.Must(t, producer.BeginTransaction())
	harness.Must(t, producer.ProduceSync(harness.Context(t), &kgo.Record{Topic: "shop.orders"}, &kgo.Record{Topic: "prices", Key: []byte("k")}).FirstErr())

	tab.visit("http://" + b.HTTP)
	tab.awaitText("#topics", "shop.orders\tunread, 1 d 1 h, 1 GiB a partition", "prices\teach key's last value")
	tab.click(`a[href="#topic=shop.orders"]`)
	tab.awaitText("#subject", "shop.orders", "600")
	tab.awaitText("#settings", "retention.ms\t90000000 (1 d 1 h)\ttopic", "retention.bytes\t1073741824 (1 GiB)\tprefix shop.", "cleanup.policy\tdelete\tdefault")
	tab.awaitText("#partitions", "0–9 of 600", "kept until group billing reads on from offset 0, or until", "(in 1 d 1 h)", "open transaction of "+hostileMarkup)
	tab.click("#dead-bytes button")
	tab.awaitText("#dead-bytes", "No dead bytes of this topic are in the store")
	tab.wantReadable("topic")
	tab.click("#partitions button:last-child")
	tab.awaitText("#partitions", "10–19 of 600")
	tab.typeInto("#partitions input", "599")
	tab.awaitText("#partitions", "599–599 of 600")
	tab.typeInto("#partitions input", "600")
	tab.awaitText("#partitions", "590–599 of 600")

	tab.visit("http://" + b.HTTP + "/#topic=prices")
	tab.awaitText("#partitions", "kept for ever", "Compacted to offset 0")
	harness.Must(t, producer.EndTransaction(harness.Context(t), kgo.TryAbort))
	b.DeleteTopic("prices")
	tab.awaitText("#subject", "This topic was deleted on")
	tab.await(`document.querySelector("#partitions").hidden && document.querySelector("#settings").hidden`)
	tab.wantReadable("deleted-topic")
}

func pageShowsAGroup(t *testing.T, tab *browser) {
	b := harness.EmbeddedStack(t).Start()
	fillPartitions(b, "orders", 25, 2)
	for protocol, options := range map[string][]kgo.Opt{"classic": {kgo.MaxVersions(kversion.V3_5_0())}, "consumer": {kgo.ServerSideBalancer()}} {
		group := protocol + "-readers"
		commitAt(b, group, "orders", 1)
		b.Client(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(), kgo.ClientID(hostileMarkup))...)

		tab.visit("http://" + b.HTTP + "/#group=" + group)
		tab.awaitText("#subject", group, "Lag\n49", "State\nStable", "Members\n1", "Protocol\n"+protocol)
		tab.awaitText("#members", hostileMarkup+"\t/127.0.0.1\t25\t49")
		member := tab.eval(`document.querySelector("#members td").innerText`)
		tab.awaitText("#offsets", "1–20 of 25", "orders\t1\tnone\t2\t2\t"+member)
		tab.click("#offsets button:last-child")
		tab.awaitText("#offsets", "21–25 of 25", "orders\t0\t1\t2\t1\t"+member)
		tab.wantReadable("group-" + protocol)
	}
	tab.click("#offsets a")
	tab.awaitText("#partitions", "0–9 of 25")
}

// The events and the two figures come from a proxy, which also puts the page under a path.
func pageShowsEventsUndoAndCost(t *testing.T, tab *browser) {
	b := harness.EmbeddedStack(t).Start()
	b.Write("orders", "x")
	commitAt(b, "orders", "orders", 0)
	type event map[string]string
	events := []event{
		{"action": "topic.config", "subject": "orders", "user": "admin", "remote": "127.0.0.1:5123", "key": "retention.ms", "old": "604800000", "new": "7"},
		{"action": "group.delete", "subject": "orders", "remote": "[::1]:5124"},
		{"action": "user.set", "subject": hostileMarkup, "user": "a\u202eb", "key": hostileMarkup, "new": strings.Repeat("W", 300)},
		{"action": "cluster.upgrade", "old": "1", "new": "2"},
	}
	for _, e := range events {
		e["time"] = "2026-12-31T05:00:00Z"
	}

	var present atomic.Bool
	broker := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: b.HTTP})
	broker.ModifyResponse = func(r *http.Response) error {
		if r.Request.URL.Path != "/v1/status" {
			return nil
		}
		var status map[string]json.RawMessage
		if err := json.NewDecoder(r.Body).Decode(&status); err != nil {
			return err
		}
		r.Body.Close()
		status["undo_bytes"], status["cost"] = []byte("0"), []byte(`{"storage":0,"requests":0}`)
		if present.Load() {
			status["undo_bytes"], status["cost"] = []byte("3145728"), []byte(`{"storage":1.23,"requests":4.56}`)
		}
		body, err := json.Marshal(status)
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), -1
		r.Header.Del("Content-Length")
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/ebb/", http.StripPrefix("/ebb", broker))
	mux.HandleFunc("/ebb/v1/events", func(w http.ResponseWriter, r *http.Request) {
		if !present.Load() {
			http.Error(w, `{"status":404,"error":"there is nothing at /v1/events"}`, http.StatusNotFound)
			return
		}
		subject := r.URL.Query().Get("subject")
		chosen := slices.DeleteFunc(slices.Clone(events), func(e event) bool { return subject != "" && e["subject"] != subject })
		_ = json.NewEncoder(w).Encode(map[string][]event{"events": chosen}) // the tab may have left
	})
	proxy := httptest.NewServer(mux)
	defer proxy.Close()

	tab.visit(proxy.URL + "/ebb/")
	tab.awaitText("main", "orders", "in 1 object")
	tab.await(`performance.getEntriesByType("resource").some(r => r.name.includes("v1/events"))`)
	harness.WantEqual(t, "what shows too early", tab.eval(`["#events", "#undo", "#cost"].filter(id => document.querySelector(id).checkVisibility())`), "")
	present.Store(true)
	tab.awaitText("#storage", "ebb undo\n3 MiB", "storage 1.23, requests 4.56\n5.79")
	tab.awaitText("#events", "topic.config\torders\tretention.ms: 604800000 (7 d) → 7 (7 ms)\tadmin 127.0.0.1:5123", hostileMarkup, `a\u202eb`, "1 → 2")
	tab.wantReadable("events")

	for kind, action := range map[string]string{"topic": "topic.config", "group": "group.delete"} {
		tab.click(fmt.Sprintf(`#events a[href="#%s=orders"]`, kind))
		tab.awaitText("#subject", "orders")
		tab.awaitText("#events", action)
		harness.WantEqual(t, "events of the "+kind, tab.eval(`document.querySelectorAll("#events tbody tr").length`), "1")
		tab.eval(`history.back()`)
		tab.awaitText("#events", "cluster.upgrade")
	}
}

func pageFindsOneOfManyTopics(t *testing.T, tab *browser) {
	b := harness.EmbeddedStack(t).Start()
	names := make([]string, 10_000)
	var offsets kadm.Offsets
	for i := range names {
		names[i] = fmt.Sprint("t", i)
		offsets.AddOffset(names[i], 0, 0, -1)
	}
	db := b.Stack.OpenRawDB() // CreateTopics takes a transaction for each
	db.Exec(`INSERT INTO topics (uuid, name, partitions, replication_factor) SELECT randomblob(16), n.item, 1, 1 FROM $1 AS n`, sqldb.Texts(names))
	db.Exec(`INSERT INTO logs (topic_id, partition_index, created_at) SELECT id, 0, now_ms() FROM topics`)
	b.Write("t1234", "larger than t1")
	harness.Must(t, b.Admin().CommitAllOffsets(harness.Context(t), "mirror", offsets))

	tab.visit("http://" + b.HTTP)
	tab.awaitText("#topics", "1–10 of 10,000")
	tab.awaitText("#groups", "mirror")
	tab.wantReadable("many")
	tab.typeInto("#topics input", "t1")
	tab.awaitText("#topics", "1–10 of 1,111")
	harness.WantEqual(t, "the first matches", tab.eval(`[...document.querySelectorAll("#topics a")].slice(0, 2).map(a => a.innerText)`), "t1,t1234")
	tab.click("#topics a")
	tab.awaitText("#subject", "t1\n", "Records\n0")
	tab.awaitText("#partitions", "0–0 of 1")
	tab.wantReadable("many-topic")
	tab.eval(`history.back()`)
	tab.awaitText("#topics", "1–10 of 1,111")
	tab.click("#groups a")
	tab.awaitText("#offsets", "1–20 of 10,000", "t1234\t0\t0\t1\t1")
	tab.wantReadable("many-group")
}
