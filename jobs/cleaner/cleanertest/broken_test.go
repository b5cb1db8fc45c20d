package cleanertest_test

import (
	"context"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/conformance/conformancetest"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/jobs/cleaner/cleanertest"
)

type fixedLease struct {
	cleaner.Queue
	lease time.Duration
}

func (q fixedLease) Claim(ctx context.Context, limit int, _ time.Duration) (cleaner.Claim, error) {
	return q.Queue.Claim(ctx, limit, q.lease)
}

type noLimit struct{ cleaner.Queue }

func (q noLimit) Claim(ctx context.Context, _ int, lease time.Duration) (cleaner.Claim, error) {
	return q.Queue.Claim(ctx, 1000, lease)
}

// readsBeforeLocking returns what was due when the call began.
type readsBeforeLocking struct{ cleaner.Queue }

func (q readsBeforeLocking) Claim(ctx context.Context, _ int, lease time.Duration) (cleaner.Claim, error) {
	claim, _ := q.Queue.Claim(ctx, 1000, 0)
	time.Sleep(500 * time.Millisecond)
	_, err := q.Queue.Claim(ctx, 1000, lease)
	return claim, err
}

type noConfirm struct{ cleaner.Queue }

func (noConfirm) Confirm(context.Context, []string) error { return nil }

type noRelease struct{ cleaner.Queue }

func (noRelease) Release(context.Context, []string) error { return nil }

// confirmsRequeued takes no notice that an object was queued again.
type confirmsRequeued struct {
	cleaner.Queue
	db *sqldb.DB
}

func (q confirmsRequeued) Confirm(ctx context.Context, _ []string) error {
	return q.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) { tx.Queue(`DELETE FROM objects WHERE state IN ('condemned', 'requeued')`) })
}

// releaseUnmarks lets an object be committed again.
type releaseUnmarks struct {
	cleaner.Queue
	db *sqldb.DB
}

func (q releaseUnmarks) Release(ctx context.Context, _ []string) error {
	return q.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) { tx.Queue(`UPDATE objects SET state = 'reserved' WHERE state = 'condemned'`) })
}

func TestSuiteFailsBrokenQueues(t *testing.T) {
	t.Parallel()
	type fixture = cleanertest.Fixture
	broken := func(change func(*fixture, *index)) func(*testing.T) fixture {
		return func(t *testing.T) fixture {
			x := open(t, t.TempDir()+"/ebb.db")
			f := x.fixture()
			f.Restart = nil
			change(&f, x)
			return f
		}
	}
	conformancetest.Expect(t, cleanertest.Contracts(), []conformancetest.Fault[fixture]{{
		Name: "a claim takes no lease", Promise: "until the lease has passed", Symptom: "should not be due",
		Open: broken(func(f *fixture, _ *index) { f.Queue = fixedLease{f.Queue, 0} }),
	}, {
		Name: "a lease never ends", Promise: "until the lease has passed", Symptom: "waited", TimesOut: true,
		Open: broken(func(f *fixture, _ *index) { f.Queue = fixedLease{f.Queue, time.Hour} }),
	}, {
		Name: "Claim has no limit", Promise: "up to limit objects", Symptom: "Claim of 1 in 3",
		Open: broken(func(f *fixture, _ *index) { f.Queue = noLimit{f.Queue} }),
	}, {
		Name: "Claim reads before it locks", Promise: "one gets each object", Symptom: "two claims",
		Open: broken(func(f *fixture, _ *index) { f.Queue = readsBeforeLocking{f.Queue} }),
	}, {
		Name: "Confirm does nothing", Promise: "for good", Symptom: "should not be due",
		Open: broken(func(f *fixture, _ *index) { f.Queue = noConfirm{f.Queue} }),
	}, {
		Name: "Release does nothing", Promise: "Release puts", Symptom: "and then the released",
		Open: broken(func(f *fixture, _ *index) { f.Queue = noRelease{f.Queue} }),
	}, {
		Name: "Release takes the mark off", Promise: "never gains a reference", Symptom: "claimed and released",
		Open: broken(func(f *fixture, x *index) { f.Queue = releaseUnmarks{f.Queue, x.DB} }),
	}, {
		Name: "Confirm drops a late upload", Promise: "queued again since its claim", Symptom: "waited", TimesOut: true,
		Open: broken(func(f *fixture, x *index) { f.Queue = confirmsRequeued{f.Queue, x.DB} }),
	}, {
		Name: "a writer that gives up tells nobody", Promise: "followed its confirmation", Symptom: "waited", TimesOut: true,
		Open: broken(func(f *fixture, _ *index) { f.Abandon = func(context.Context, string) error { return nil } }),
	}})
}
