package events_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/events"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type rig struct {
	*testing.T
	plane  *metastore.Store
	logged bytes.Buffer
}

func onBothEngines(t *testing.T, test func(r *rig)) {
	testenv.OnBothEngines(t, func(t *testing.T, dsn string) {
		plane, err := metastore.Open(t.Context(), metastore.Config{DSN: dsn})
		r := &rig{T: t, plane: plane}
		r.ok(err)
		defer plane.Close()
		test(r)
	})
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) want(what, got, want string) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (r *rig) as(user string) context.Context {
	return events.WithActor(r.Context(), events.Actor{User: user}, slog.New(slog.NewTextHandler(&r.logged, nil)))
}

func (r *rig) record(ctx context.Context, changes ...events.Change) {
	r.Helper()
	r.ok(r.plane.DB.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) { events.Record(tx, changes...) }))
}

func (r *rig) list(f events.Filter) []events.Event {
	r.Helper()
	list, err := events.NewLog(r.plane.DB).List(r.Context(), f, 1_000_000)
	r.ok(err)
	return list
}

func (r *rig) subjects(f events.Filter) string {
	r.Helper()
	var names []string
	for _, e := range r.list(f) {
		names = append(names, e.Subject)
	}
	return strings.Join(names, " ")
}

func TestAChangeThatIsRolledBackIsNeitherStoredNorLogged(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		refused := errors.New("refused")
		err := r.plane.DB.Do(r.as("ann"), sqldb.Write, func(tx *sqldb.Tx) error {
			events.Record(tx, events.Change{Action: events.TopicDelete, Subject: "kept"})
			return errors.Join(tx.Send(), refused)
		})
		r.want("the error", err.Error(), refused.Error())
		r.record(r.as("ann"), events.Change{Action: events.TopicDelete, Subject: "gone"})
		r.want("events", r.subjects(events.Filter{}), "gone")
		r.want("log lines", fmt.Sprint(strings.Count(r.logged.String(), "\n"), strings.Contains(r.logged.String(), "subject=gone")), "1 true")
	})
}

func TestAFilterSelectsAndAnyTextIsStored(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		r.record(r.as("ann"), events.Change{Action: events.GroupDelete, Subject: "a"}, events.Change{Action: events.GroupDeleteOffsets, Subject: "b"})
		r.plane.AdvanceClock(2 * time.Hour)
		r.record(r.as("b\x00b\xff"), events.Change{Action: events.TopicDelete, Subject: "c", Old: strings.Repeat("é", 100_000)})
		all := r.list(events.Filter{})
		r.want("the newest", fmt.Sprint(all[0].User, len([]rune(all[0].Old))), "b\uFFFDb\uFFFD1200")
		for want, f := range map[string]events.Filter{
			"b a": {Action: "group"}, "a": {Action: "group.delete"}, "b": {Subject: "b", User: "ann"}, "": {Subject: "b", Before: all[1].ID},
			"c": {Since: all[1].Time.Add(time.Hour)},
		} {
			r.want(fmt.Sprintf("%+v", f), r.subjects(f), want)
		}
	})
}

func TestTrimsPushOutOnlyOtherTrimsAndTheSweeperTakesWhatIsOld(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		const kept = 50_000
		quiet := events.WithActor(r.Context(), events.Actor{}, slog.New(slog.DiscardHandler))
		r.record(quiet, events.Change{Action: events.TopicDelete, Subject: "deleted"})
		r.record(quiet, events.Change{Action: events.TopicTrim, Subject: "first"}, events.Change{Action: events.TopicTrim, Subject: "second"})
		r.record(quiet, slices.Repeat([]events.Change{{Action: events.TopicTrim}}, kept-1)...)
		oldest := events.Filter{Before: 4}
		r.want("the oldest events", r.subjects(oldest), "second deleted")

		for _, c := range []struct {
			by   time.Duration
			left string
		}{{events.MaxAge - time.Hour, "second deleted"}, {time.Hour, "second"}} {
			r.plane.AdvanceClock(c.by)
			_, err := r.plane.Expiry.Sweep(r.Context(), "events", 1)
			r.ok(err)
			r.want("after a sweep of one row", r.subjects(oldest), c.left)
		}
	})
}
