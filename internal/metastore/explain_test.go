package metastore

import (
	"errors"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
)

func (r *rig) explainOldest(name string) meta.OldestRecord {
	r.t.Helper()
	topics, err := r.Topics.Find(r.t.Context(), []string{name}, nil)
	r.ok(err)
	explained, err := r.Retention.Explain(r.t.Context(), topics[0], topics[0].Logs)
	r.ok(err)
	return explained[0]
}

func TestEachLimitExplainsTheOldestRecordUntilATrimTakesIt(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic := r.topic("t", 1, "retention.ms", "-1")
		log, policy := topic.Logs[0], meta.Policy{Topic: topic.ID}
		r.write(delayed(log, 86400, 86400))
		if k := r.explainOldest("t"); k.KeptBy != meta.KeptByNothing || k.Delayed != 2 {
			t.Errorf("empty: %+v", k)
		}
		for range 3 {
			r.write(plain(log, 10))
		}
		if k := r.explainOldest("t"); k.KeptBy != meta.KeptForEver || k.ExpiresAt != 0 || k.Bounds != (meta.Bounds{Start: 0, End: 30, Bytes: 3000}) {
			t.Errorf("no limit: %+v", k)
		}
		r.set(policy, "retention.bytes", "2500")
		if k := r.explainOldest("t"); k.KeptBy != meta.KeptBySize || k.Growth != 500 {
			t.Errorf("size: %+v", k)
		}
		r.set(policy, "retention.ms", anHour)
		if k := r.explainOldest("t"); k.KeptBy != meta.KeptByTime || k.ExpiresAt != k.AppendedAt+3_600_000 || k.Growth != 500 {
			t.Errorf("time and size: %+v", k)
		}

		r.write(plain(log, 10))
		if k := r.explainOldest("t"); k.KeptBy != meta.KeptOverdue || k.OverdueBy != "size" || k.OverdueRecords != 10 || k.OverdueBytes != 1000 {
			t.Errorf("outgrown: %+v", k)
		}
		r.trimDue()
		r.expectBounds(log, 10, 40)
		r.advance(2 * time.Hour)
		if k := r.explainOldest("t"); k.KeptBy != meta.KeptOverdue || k.OverdueBy != "time" || k.OverdueRecords != 30 || k.TrimDueAt != k.ExpiresAt {
			t.Errorf("expired: %+v", k)
		}

		r.ok(r.Topics.Delete(t.Context(), topic.ID))
		if _, err := r.Retention.Explain(t.Context(), topic, topic.Logs); !errors.Is(err, meta.ErrUnknownTopic) {
			t.Errorf("deleted: %v", err)
		}
	})
}

func TestTheSlowestGroupExplainsTheOldestRecord(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic, g := r.queue("q", 1), r.groups("fast", "slow")
		log := topic.Logs[0]
		if k := r.explainOldest("q"); k.KeptBy != meta.KeptByGroup || k.Group != "" {
			t.Errorf("no group: %+v", k)
		}
		r.commitOffset(g[0], log, 100)
		r.commitOffset(g[1], log, 10)
		if k := r.explainOldest("q"); k.KeptBy != meta.KeptOverdue || k.OverdueBy != "consumed" || k.OverdueRecords != 10 {
			t.Errorf("read: %+v", k)
		}
		r.expectTrimTo(log, 10)
		if k := r.explainOldest("q"); k.KeptBy != meta.KeptByGroup || k.Group != "slow" || k.GroupOffset != 10 || k.ExpiresAt == 0 {
			t.Errorf("held: %+v", k)
		}
		r.set(meta.Policy{Topic: topic.ID}, "retention.consumed.keep.bytes", "1500")
		r.commitOffset(g[1], log, 70)
		if k := r.explainOldest("q"); k.KeptBy != meta.KeptByReadBytes || k.Group != "slow" {
			t.Errorf("read and kept: %+v", k)
		}
	})
}
