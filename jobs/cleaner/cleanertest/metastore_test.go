package cleanertest_test

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/jobs/cleaner"
	"github.com/ebbstream/ebb/jobs/cleaner/cleanertest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestEbbsQueueOnPostgreSQL(t *testing.T) {
	t.Parallel()
	cleanertest.Run(t, func(t *testing.T) cleanertest.Fixture { return open(t, testenv.Postgres(t)).fixture() })
}

func TestEbbsQueueOnSQLite(t *testing.T) {
	t.Parallel()
	cleanertest.Run(t, func(t *testing.T) cleanertest.Fixture { return open(t, t.TempDir()+"/ebb.db").fixture() })
}

// index is the queue of a broker and of package controlplane. Each object has a topic
// of its own, which is named after its key.
type index struct {
	*metastore.Store
	config metastore.Config
}

func open(t *testing.T, dsn string) *index {
	x := &index{config: metastore.Config{DSN: dsn, CleanerGrace: time.Nanosecond}}
	var err error
	if x.Store, err = metastore.Open(t.Context(), x.config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = x.Close() })
	return x
}

func (x *index) fixture() cleanertest.Fixture {
	return cleanertest.Fixture{Queue: x.Objects, Reserve: x.reserve, Commit: x.commit, Abandon: x.abandon, Expire: x.expire, Restart: x.restart}
}

func (x *index) reserve(ctx context.Context, ttl time.Duration) (string, error) {
	object, err := x.Objects.Reserve(ctx, ttl)
	if err == nil {
		_, err = x.Topics.Create(ctx, meta.NewTopic{Name: object.Key})
	}
	return object.Key, err
}

func (x *index) commit(ctx context.Context, key string) error {
	topics, err := x.Topics.Find(ctx, []string{key}, nil)
	if err != nil {
		return err
	}
	committed, err := x.Objects.Commit(ctx, meta.Object{Key: key}, 1, []meta.Batch{{Log: topics[0].Logs[0], Size: 1, Records: 1, ProducerID: -1}})
	if err != nil {
		return err
	}
	return committed.Outcomes[0].Err
}

func (x *index) abandon(ctx context.Context, key string) error {
	return x.Objects.Abandon(ctx, meta.Object{Key: key}, 0)
}

func (x *index) expire(ctx context.Context, key string) error {
	topics, err := x.Topics.Find(ctx, []string{key}, nil)
	if err != nil {
		return err
	}
	err = x.Topics.Delete(ctx, topics[0].ID)
	_, purgeErr := x.Retention.Purge(ctx, 1000)
	return cmp.Or(err, purgeErr)
}

func (x *index) restart(ctx context.Context) (cleaner.Queue, error) {
	reopened, err := metastore.Open(ctx, x.config)
	if err != nil {
		return nil, err
	}
	err, x.Store = x.Close(), reopened
	return x.Objects, err
}
