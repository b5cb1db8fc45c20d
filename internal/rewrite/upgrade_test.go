package rewrite

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

// asRelease1 takes from the index all that release 1 does not write.
func (r *rig) asRelease1() {
	r.exec(`UPDATE cluster SET format_level = 1`)
	r.exec(`DELETE FROM manifests`)
	r.exec(`UPDATE objects SET merge_at = NULL, reclaim_at = NULL, erase_at = NULL, erase_by = NULL`)
	r.exec(`UPDATE purges SET erase_by = NULL`)
	r.exec(`UPDATE logs SET unreadable_at = 0`)
}

func TestNothingIsRewrittenOrPromisedAtFormatLevel1(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		r.exec(`UPDATE cluster SET format_level = 1`)
		topic := r.topic("t", 2)
		r.fill(5, topic)
		waysToDie()["of a deleted topic"](r, r.topic("gone", 1))
		r.pass(3*day, day)
		want(r, "items", r.total.Items, 0)
		want(r, "overdue", r.erasureOf(topic).Overdue(), 0)
		r.wantSound()

		_, created := r.plane.Topics.Create(r.Context(), meta.NewTopic{Name: "new", Settings: map[string]string{settings.EraseMsKey: "1000"}})
		configured := r.plane.Topics.Configure(r.Context(), meta.Policy{}, meta.Update{Changes: []settings.Change{{Key: settings.EraseMsKey, Value: "1000"}}})
		for _, err := range []error{created, configured} {
			if !errors.Is(err, meta.ErrFormatLevel) || !strings.Contains(err.Error(), "ebb upgrade") {
				r.Fatalf("a deadline was set with the error %v", err)
			}
		}

		r.ok(r.plane.Cluster.Upgrade(r.Context()))
		r.housekeep()
		want(r, "extents", r.count("extents"), 2+1)
		want(r, "overdue after the upgrade", r.erasureOf(topic).Overdue(), 0)
		r.wantFilled(topic, 0, 5)
	})
}

func TestTheObjectsOfRelease1AreMergedAndWhatDiedInThemIsErased(t *testing.T) {
	onBothEngines(t, func(r *rig) {
		thin, later := r.topic("thin", 3), r.topic("later", 1, "delay.enable=true")
		r.fill(120, thin) // more than one step of the backfill
		for name, die := range waysToDie() {
			if !strings.Contains(name, "merge") {
				die(r, r.topic(strings.ReplaceAll(name, " ", "-"), 1, "delay.enable=true", "dedupe.enable=true"))
				r.purge()
			}
		}
		gone := r.topic("gone", 1)
		r.flush(r.values(gone, secret), r.batch(later, 0, batchtest.Of(record("delivered", "x-delay=1"), record("waits", "x-delay=999999999"))))
		r.ok(r.plane.Topics.Delete(r.Context(), gone.ID)) // its purge is still queued at the upgrade
		r.advance(time.Second)
		r.deliver()
		r.flush(r.values(r.topic("clean", 1), strings.Repeat("c", 500_000)))
		clean := r.holding("cccc")[0]
		r.asRelease1()
		r.advance(100 * time.Hour)

		r.ok(r.plane.Cluster.Upgrade(r.Context()))
		want(r, "overdue at the upgrade", r.erasureOf(thin).Overdue(), 0)
		r.pass(day+grace, day/4)
		want(r, "objects with the secret", len(r.holding(secret)), 0)
		want(r, "the object without dead bytes", r.holding("cccc")[0], clean)
		want(r, "objects with a deadline", r.count("objects WHERE erase_by IS NOT NULL"), 0)
		want(r, "extents of the thin topic", r.count("extents WHERE records = 120"), 3)
		r.wantFilled(thin, 0, 120)
		r.pass(12*day, 12*day)
		want(r, "delayed records", len(r.read(later.Logs[0])), 2)
		r.wantSound()
	})
}

func TestNothingCountsAsGoneDuringTheBackfill(t *testing.T) {
	r := sqliteRig(t)
	stays := r.topic("stays", 1)
	r.fill(1, stays)
	r.asRelease1()
	r.ok(r.plane.Cluster.Upgrade(r.Context()))
	gone := r.topic("gone", 1, "retention.erase.ms=1000")
	r.flush(r.values(stays, "x"), r.values(gone, secret))
	r.ok(r.plane.Topics.Delete(r.Context(), gone.ID))
	r.purge()
	r.advance(time.Hour)
	e, err := r.plane.Erasure.Topic(r.Context(), meta.Topic{Name: "gone"})
	r.ok(err)
	want(r, "gone", e.Gone(), false)
	want(r, "overdue", e.Overdue().Round(time.Hour), time.Hour)
}

func TestATrimDuringTheVerificationOfAnOldObjectIsErased(t *testing.T) {
	r := sqliteRig(t)
	topic := r.topic("t", 1)
	r.flush(r.values(topic, secret, strings.Repeat("c", 500_000)))
	r.asRelease1()
	r.ok(r.plane.Cluster.Upgrade(r.Context()))
	r.housekeep()
	r.advance(13 * time.Hour)
	var once sync.Once
	r.store.beforeGet = func(string) error {
		once.Do(func() {
			_, err := r.plane.Logs.DeleteRecords(r.Context(), topic.Logs[0], 1)
			r.ok(err)
			r.purge()
		})
		return nil
	}
	r.pass(10*day, day/2)
	want(r, "objects with the secret", len(r.holding(secret)), 0)
}
