package retentiontest_test

import (
	"context"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/conformance/conformancetest"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/jobs/retention/retentiontest"
)

type noRescan struct{ retention.Store }

func (noRescan) MarkDue(context.Context, int) (bool, error) { return false, nil }

type noLimit struct{ retention.Store }

func (s noLimit) Due(ctx context.Context, _ int, early time.Duration) (retention.Backlog, error) {
	return s.Store.Due(ctx, 1000, early)
}

type noPostpone struct{ retention.Store }

func (noPostpone) Postpone(context.Context, retention.LogID, time.Duration) error { return nil }

type noInterval struct{ retention.Store }

func (s noInterval) Trim(ctx context.Context, logs []retention.LogID, _ time.Duration) ([]retention.Trimmed, error) {
	return s.Store.Trim(ctx, logs, 0)
}

type neverMore struct{ retention.Store }

func (s neverMore) Purge(ctx context.Context, limit int) (retention.Purged, error) {
	purged, err := s.Store.Purge(ctx, limit)
	return retention.Purged{Rows: purged.Rows}, err
}

// freesShared queues an object as soon as it loses any reference.
type freesShared struct {
	retention.Store
	db *sqldb.DB
}

func (s freesShared) Purge(ctx context.Context, limit int) (retention.Purged, error) {
	purged, err := s.Store.Purge(ctx, limit)
	if err != nil {
		return purged, err
	}
	return purged, s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) {
		tx.Queue(`UPDATE objects SET refs = 0, delete_after = 0 WHERE refs > 0 AND refs * 100 < size`)
	})
}

// readsBeforeLocking reports what the logs held when the call began.
type readsBeforeLocking struct {
	retention.Store
	index *index
}

func (s readsBeforeLocking) Trim(ctx context.Context, logs []retention.LogID, minInterval time.Duration) (trimmed []retention.Trimmed, err error) {
	for _, log := range logs {
		if bytes, _ := s.index.bytes(ctx, log); bytes > 0 {
			trimmed = append(trimmed, retention.Trimmed{Log: log, ByTime: bytes})
		}
	}
	time.Sleep(20 * time.Millisecond)
	_, err = s.Store.Trim(ctx, logs, minInterval)
	return trimmed, err
}

func TestSuiteFailsBrokenStores(t *testing.T) {
	t.Parallel()
	type fixture = retentiontest.Fixture
	broken := func(change func(*fixture, *index)) func(*testing.T) fixture {
		return func(t *testing.T) fixture {
			x := open(t, t.TempDir()+"/ebb.db")
			f := x.fixture()
			change(&f, x)
			return f
		}
	}
	conformancetest.Expect(t, retentiontest.Contracts(), []conformancetest.Fault[fixture]{{
		Name: "a changed policy makes nothing due", Promise: "MarkDue makes a log due", Symptom: "waited", TimesOut: true,
		Open: broken(func(f *fixture, _ *index) { f.Store = noRescan{f.Store} }),
	}, {
		Name: "Due has no limit", Promise: "up to limit logs", Symptom: "limit of 1",
		Open: broken(func(f *fixture, _ *index) { f.Store = noLimit{f.Store} }),
	}, {
		Name: "Postpone does nothing", Promise: "Postpone", Symptom: "postponed by an hour is due",
		Open: broken(func(f *fixture, _ *index) { f.Store = noPostpone{f.Store} }),
	}, {
		Name: "Trim sets no interval", Promise: "minimum interval", Symptom: "is due within",
		Open: broken(func(f *fixture, _ *index) { f.Store = noInterval{f.Store} }),
	}, {
		Name: "Purge never has more", Promise: "says if rows are left", Symptom: "no row was left",
		Open: broken(func(f *fixture, _ *index) { f.Store = neverMore{f.Store} }),
	}, {
		Name: "a shared object is freed by its first log", Promise: "last reference", Symptom: "hold live records",
		Open: broken(func(f *fixture, x *index) { f.Store = freesShared{f.Store, x.DB} }),
	}, {
		Name: "Trim reads before it locks", Promise: "several brokers", Symptom: "have reported",
		Open: broken(func(f *fixture, x *index) { f.Store = readsBeforeLocking{f.Store, x} }),
	}, {
		Name: "the first policy is cached", Promise: "replacement was acknowledged", Symptom: "holds 0 bytes",
		Open: broken(func(f *fixture, _ *index) {
			f.SetMaxAge = func(context.Context, retention.LogID, time.Duration) error { return nil }
		}),
	}, {
		Name: "the rows to purge are kept in memory", Promise: "outlast a crash", Symptom: "queued for deletion", TimesOut: true,
		Open: broken(func(f *fixture, x *index) {
			f.Restart = func(ctx context.Context) (retention.Store, error) {
				return x.Retention, x.DB.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) { tx.Queue(`DELETE FROM purges`) })
			}
		}),
	}})
}
