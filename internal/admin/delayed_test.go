package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/intake"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/reader"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/internal/writer"
	"github.com/ebbstream/ebb/objectstore/dirstore"
)

const hourMs = 3_600_000

// delayedRig has the topic "t", of two partitions, and no job that delivers.
type delayedRig struct {
	*rig
	objects *dirstore.Store
	topic   meta.Topic
	stream  *writer.Stream

	beforeGet func()
}

func withDelayedRigs(t *testing.T, test func(*testing.T, *delayedRig)) {
	t.Run("sqlite", func(t *testing.T) { test(t, newDelayedRig(t, filepath.Join(t.TempDir(), "ebb.db"))) })
	t.Run("postgres", func(t *testing.T) { test(t, newDelayedRig(t, testenv.Postgres(t))) })
}

func newDelayedRig(t *testing.T, dsn string) *delayedRig {
	r := &delayedRig{rig: newRig(t, ""), beforeGet: func() {}}
	var err error
	r.plane, err = metastore.Open(t.Context(), metastore.Config{DSN: dsn})
	r.check(err)
	t.Cleanup(func() { r.plane.Close() })
	r.objects, err = dirstore.Open(t.TempDir())
	r.check(err)
	r.topic, err = r.plane.Topics.Create(t.Context(), meta.NewTopic{Name: "t", Partitions: 2, Settings: map[string]string{"delay.enable": "true"}})
	r.check(err)

	w := writer.New(writer.Config{Objects: r.plane.Objects, Store: r.objects, FlushInterval: time.Nanosecond, OnCommit: func([]byte, []meta.Extent) {}})
	t.Cleanup(func() { w.Close(context.Background()) })
	r.stream = w.NewStream()
	records := reader.New(reader.Config{Logs: r.plane.Logs, Store: r})
	t.Cleanup(records.Close)
	r.Attach(Backend{ControlPlane: partsOf(r.plane), Reader: records})
	return r
}

func (r *delayedRig) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	r.beforeGet()
	return r.objects.Get(ctx, key, offset, length)
}

func (r *delayedRig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// delay writes one object, with a record for each key.
func (r *delayedRig) delay(partition int32, ms int, keys ...string) {
	r.t.Helper()
	records := make([]kmsg.Record, len(keys))
	for i, key := range keys {
		records[i] = kmsg.Record{Key: []byte(key), Headers: []kmsg.Header{{Key: intake.DelayHeader, Value: fmt.Append(nil, ms)}}}
	}
	parsed, err := intake.Parse(batchtest.Encode(batchtest.Of(records...)), r.topic.Settings, time.Now())
	r.check(err)
	write := writer.Append{Topic: "t", TopicID: r.topic.UUID, Partition: partition, Log: r.topic.Logs[partition], Batch: parsed}
	r.check(r.stream.Append(r.t.Context(), []writer.Append{write}).Wait(r.t.Context())[0].Err)
}

func (r *delayedRig) rows() []meta.DelayedRecord {
	rows, _, err := r.plane.Delayed.List(r.t.Context(), meta.DelayedFilter{Topic: r.topic.ID}, meta.DelayedCursor{}, 100)
	r.check(err)
	return rows
}

func askDelayed[Out any](r *delayedRig, request string) (out Out) {
	r.t.Helper()
	r.check(json.Unmarshal(r.want(200, "", request).Body.Bytes(), &out))
	return out
}

// keys lists in pages of two.
func (r *delayedRig) keys(q adminapi.DelayedQuery) string {
	r.t.Helper()
	var keys []string
	for q.Limit = 2; ; {
		page := askDelayed[adminapi.DelayedPage](r, "GET /v1/delayed/t?"+q.Encode())
		for _, record := range page.Records {
			keys = append(keys, string(record.Key))
		}
		if q.After = page.Next; q.After == "" {
			return strings.Join(keys, " ")
		}
	}
}

// change goes through the whole topic in pages of two, and calls between after each.
func (r *delayedRig) change(verb, body string, between func()) (changed int) {
	r.t.Helper()
	q := adminapi.DelayedQuery{All: true, Limit: 2}
	for range 20 {
		page := askDelayed[adminapi.DelayedChange](r, fmt.Sprintf("POST /v1/delayed/t/%s?%s %s", verb, q.Encode(), body))
		if changed, q.After = changed+page.Changed, page.Next; q.After == "" {
			return changed
		}
		between()
	}
	r.t.Fatalf("%s %s does not end", verb, body)
	return 0
}

// tick waits for the control plane's next millisecond.
func (r *delayedRig) tick() {
	clock := func() int64 {
		now, err := r.plane.Delayed.Clock(r.t.Context())
		r.check(err)
		return now
	}
	then := clock()
	testenv.Eventually(r.t, "the clock to move", func() bool { return clock() > then })
}

func TestDelayedRecordsArePagedInTheOrderOfDelivery(t *testing.T) {
	withDelayedRigs(t, func(t *testing.T, r *delayedRig) {
		r.delay(0, 3*hourMs, "f", "\x00\xff&")
		r.delay(1, hourMs, "a", "b", "c", "d", "e")
		last := r.rows()[6].DueAt
		for want, q := range map[string]adminapi.DelayedQuery{
			"a b c d e f \x00\xff&": {},
			"a b c d e":             {Until: last},
			"f \x00\xff&":           {From: last},
			"\x00\xff&":             {Key: "\x00\xff&"},
			"f":                     {Key: "f", Partition: new(int32(0))},
			"":                      {Key: "f", Partition: new(int32(1))},
		} {
			if got := r.keys(q); got != want {
				t.Errorf("%s lists %q, want %q", q.Encode(), got, want)
			}
		}
		r.want(200, `"pending":7`, "GET /v1/delayed/t?key=a")
		r.want(200, `"pending":2`, "GET /v1/delayed/t?partition=0")
	})
}

func TestARescheduleEndsAndMovesEachRecordOnce(t *testing.T) {
	withDelayedRigs(t, func(t *testing.T, r *delayedRig) {
		r.delay(0, 0, "a", "b", "c") // overdue, and so behind "now"
		r.delay(0, hourMs, "d", "e")
		r.delay(1, 3*hourMs, "f", "g")
		for _, body := range []string{`{"after_ms":0}`, `{"after_ms":7200000}`, `{"after_ms":36000000}`, `{"at":1}`} {
			r.tick()
			if changed := r.change("reschedule", body, r.tick); changed != 7 {
				t.Errorf("%s changed %d records, want 7", body, changed)
			}
			rows := r.rows()
			if spread := rows[6].DueAt - rows[0].DueAt; strings.HasSuffix(body, "000}") && spread != 0 {
				t.Errorf("%s left the records %d ms apart", body, spread)
			}
			if got := r.keys(adminapi.DelayedQuery{}); got != "a b c d e f g" {
				t.Errorf("%s left the order %q", body, got)
			}
		}
		if delivered, err := r.plane.Delayed.Deliver(t.Context(), 10); err != nil || delivered.Records != 7 {
			t.Errorf("after a time in the past, delivery gave %+v, %v", delivered, err)
		}
	})
}

func TestACancelDoesNotChaseAProducer(t *testing.T) {
	withDelayedRigs(t, func(t *testing.T, r *delayedRig) {
		r.delay(0, hourMs, "a", "b", "c")
		var produced []string
		changed := r.change("cancel", "", func() {
			r.tick()
			r.delay(0, hourMs, "new")
			produced = append(produced, "new")
		})
		if got := r.keys(adminapi.DelayedQuery{}); changed != 3 || got != strings.Join(produced, " ") {
			t.Errorf("%d were cancelled, and %q are left", changed, got)
		}
	})
}

func TestAChangeTellsOfTheRecordsThatDeliveryReachedFirst(t *testing.T) {
	withDelayedRigs(t, func(t *testing.T, r *delayedRig) {
		r.delay(0, 0, "a", "b")
		r.delay(0, hourMs, "c")
		picked := r.rows()
		_, err := r.plane.Delayed.Deliver(t.Context(), 10)
		r.check(err)
		one := delayedSelection{filter: meta.DelayedFilter{ID: picked[0].ID}}
		if _, err := one.apply(t.Context(), picked[:1], nil, r.plane.Delayed.Cancel); err == nil || !strings.Contains(err.Error(), "delivered") {
			t.Errorf("cancelling a delivered record gave %v", err)
		}
		got, err := delayedSelection{}.apply(t.Context(), picked, nil, r.plane.Delayed.Cancel)
		if err != nil || got != (adminapi.DelayedChange{Changed: 1, Missed: 2}) {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

func TestARequestThatCouldChangeTooMuchIsRefused(t *testing.T) {
	r := newDelayedRig(t, filepath.Join(t.TempDir(), "ebb.db"))
	r.delay(0, hourMs, "a")
	before := r.rows()
	for request, cause := range map[string]string{
		"cancel":                                  "all=true",
		"cancel?limit=5":                          "all=true",
		"cancel?all=false":                        "all=true",
		"cancel?all=true&kye=b":                   `"kye"`,
		"cancel?all=true&key=":                    "empty",
		"cancel?key=a&key=b":                      "one value",
		"cancel?all=true&key=b;":                  "bad query",
		"cancel?until=0":                          "until",
		"cancel?from=9&until=9":                   "before",
		"cancel?partition=-1":                     "partition",
		"cancel?all=true&limit=1001":              "1000",
		"cancel?all=true&after=1.2.3.4":           "earlier answer",
		`cancel?all=true {"key":"b"}`:             "unknown field",
		"0/cancel":                                "the id",
		"1/cancel?key=b":                          "no query",
		`reschedule {"at":1}`:                     "all=true",
		"1/reschedule":                            "either",
		`1/reschedule {"at":1,"after_ms":1}`:      "either",
		`1/reschedule {"after_ms":31622400001}`:   "366 days",
		`1/reschedule {"at":9223372036854775807}`: "366 days",
	} {
		r.want(400, cause, "POST /v1/delayed/t/"+request)
	}
	r.want(404, "no partition 2", "POST /v1/delayed/t/cancel?partition=2")
	r.want(404, `unknown topic "u"`, "POST /v1/delayed/u/1/cancel")
	r.want(400, "invalid topic name", "GET /v1/delayed/a%00")
	if after := r.rows(); len(after) != 1 || after[0].DueAt != before[0].DueAt {
		t.Errorf("the record is now %+v", after)
	}
}

func TestAPageOfLargeKeysEndsEarly(t *testing.T) {
	r := newDelayedRig(t, filepath.Join(t.TempDir(), "ebb.db"))
	for range 6 {
		r.delay(0, hourMs, strings.Repeat("k", 1_000_000))
	}
	first := askDelayed[adminapi.DelayedPage](r, "GET /v1/delayed/t")
	second := askDelayed[adminapi.DelayedPage](r, "GET /v1/delayed/t?after="+first.Next)
	if len(first.Records) != 5 || len(second.Records) != 1 || second.Next != "" {
		t.Errorf("the pages have %d and %d records", len(first.Records), len(second.Records))
	}
}

func TestAMissingObjectIsDamageOnlyWhileItsRecordWaits(t *testing.T) {
	r := newDelayedRig(t, filepath.Join(t.TempDir(), "ebb.db"))
	r.delay(0, hourMs, "lost")
	r.delay(0, hourMs, "intact")
	lost := r.rows()[:1]
	_, err := r.objects.Delete(t.Context(), []string{lost[0].Extent.Object.Key})
	r.check(err)

	page := askDelayed[adminapi.DelayedPage](r, "GET /v1/delayed/t")
	if !slices.EqualFunc(page.Records, []string{"missing", "intact"}, func(e adminapi.DelayedEntry, want string) bool {
		return strings.HasSuffix(e.Damage+string(e.Key), want)
	}) {
		t.Errorf("got %+v", page)
	}
	r.want(500, lost[0].Extent.Object.Key, "GET /v1/delayed/t/1")

	r.beforeGet = func() {
		if _, err := r.plane.Delayed.Cancel(t.Context(), lost); err != nil {
			t.Error(err)
		}
	}
	if got := r.keys(adminapi.DelayedQuery{}); got != "intact" {
		t.Errorf("a record that was cancelled during the list is in %q", got)
	}
}
