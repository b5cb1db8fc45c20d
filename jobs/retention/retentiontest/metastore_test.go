package retentiontest_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/jobs/retention/retentiontest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestEbbsStoreOnPostgreSQL(t *testing.T) {
	t.Parallel()
	retentiontest.Run(t, func(t *testing.T) retentiontest.Fixture { return open(t, testenv.Postgres(t)).fixture() })
}

func TestEbbsStoreOnSQLite(t *testing.T) {
	t.Parallel()
	retentiontest.Run(t, func(t *testing.T) retentiontest.Fixture { return open(t, t.TempDir()+"/ebb.db").fixture() })
}

// index is the store of a broker and of package controlplane.
type index struct {
	*metastore.Store
	config metastore.Config
	topics sync.Map // of each log
	names  atomic.Int32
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

func (x *index) fixture() retentiontest.Fixture {
	return retentiontest.Fixture{
		Store: x.Retention, CreateLog: x.createLog, SetMaxAge: x.setMaxAge, Append: x.append, Bytes: x.bytes, DeadObjects: x.deadObjects, Restart: x.restart,
	}
}

func (x *index) createLog(ctx context.Context, maxAge time.Duration) (retention.LogID, error) {
	topic, err := x.Topics.Create(ctx, meta.NewTopic{
		Name: fmt.Sprint("t", x.names.Add(1)), Settings: map[string]string{"retention.ms": strconv.FormatInt(maxAge.Milliseconds(), 10)},
	})
	if err != nil {
		return 0, err
	}
	x.topics.Store(topic.Logs[0], topic.ID)
	return topic.Logs[0], nil
}

func (x *index) setMaxAge(ctx context.Context, log retention.LogID, maxAge time.Duration) error {
	topic, _ := x.topics.Load(log)
	change := settings.Change{Key: "retention.ms", Value: strconv.FormatInt(maxAge.Milliseconds(), 10)}
	return x.Topics.Configure(ctx, meta.Policy{Topic: topic.(meta.TopicID)}, meta.Update{Changes: []settings.Change{change}})
}

func (x *index) append(ctx context.Context, size int64, logs ...retention.LogID) (string, error) {
	object, err := x.Objects.Reserve(ctx, time.Hour)
	if err != nil {
		return "", err
	}
	batches := make([]meta.Batch, len(logs))
	for i, log := range logs {
		batches[i] = meta.Batch{Log: log, Position: int32(i) * int32(size), Size: int32(size), Records: 1, ProducerID: -1}
	}
	committed, err := x.Objects.Commit(ctx, object, len(logs)*int(size), batches)
	for _, outcome := range committed.Outcomes {
		err = errors.Join(err, outcome.Err)
	}
	return object.Key, err
}

func (x *index) bytes(ctx context.Context, log retention.LogID) (int64, error) {
	bounds, err := x.Logs.Bounds(ctx, []meta.LogID{log})
	return bounds[log].Bytes, err
}

func (x *index) deadObjects(ctx context.Context) (keys []string, err error) {
	claim, err := x.Objects.Claim(ctx, 1000, time.Hour)
	for _, object := range claim.Objects {
		keys = append(keys, object.Key)
	}
	return keys, err
}

func (x *index) restart(ctx context.Context) (retention.Store, error) {
	reopened, err := metastore.Open(ctx, x.config)
	if err != nil {
		return nil, err
	}
	err, x.Store = x.Close(), reopened
	return x.Retention, err
}
