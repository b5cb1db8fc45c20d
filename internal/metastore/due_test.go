package metastore

import (
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestATrimWithNoMinimumIntervalReachesALogThatWasJustTrimmed(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		trimmed := r.topic("trimmed", 1, "retention.bytes", "0").Logs[0]
		young := r.topic("young", 1, "retention.ms", "600000").Logs[0]
		r.write(plain(trimmed, 1), plain(young, 1))
		for _, log := range r.due() {
			_, err := r.Retention.Trim(t.Context(), []meta.LogID{log}, time.Hour)
			r.ok(err)
		}
		r.write(plain(trimmed, 1))
		if due := r.due(); len(due) > 0 {
			t.Fatalf("logs %v are due within the minimum interval", due)
		}

		backlog, err := r.Retention.Due(t.Context(), 10, time.Hour)
		r.ok(err)
		if !slices.Equal(backlog.Logs, []meta.LogID{trimmed}) || backlog.Lag != 0 {
			t.Fatalf("looking ahead gave %+v, want only log %d", backlog, trimmed)
		}
		_, err = r.Retention.Trim(t.Context(), []meta.LogID{trimmed}, 0)
		r.ok(err)
		r.expectBounds(trimmed, 2, 2)
	})
}

func TestARescanLocksNoLogWhileItWaitsAndMissesNone(t *testing.T) {
	t.Parallel()
	r := openRig(t, testenv.Postgres(t))
	topic := r.topic("t", 3)
	r.write(plain(topic.Logs[0], 1), plain(topic.Logs[1], 1), plain(topic.Logs[2], 1))
	r.trimDue()
	r.set(meta.Policy{Topic: topic.ID}, "retention.bytes", "0")

	r.ok(r.db.Do(t.Context(), sqldb.Write, func(tx *sqldb.Tx) error {
		lockLogs(tx, topic.Logs[1])
		r.ok(tx.Send())
		if more, err := r.Retention.MarkDue(t.Context(), 100); err != nil || !more {
			t.Errorf("beside a locked log: more = %t, %v", more, err)
		}
		return nil
	}))
	if due := r.due(); len(due) != 3 {
		t.Errorf("logs %v are due, want all of %v", due, topic.Logs)
	}
}
