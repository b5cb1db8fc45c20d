package main

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/ebbstream/ebb/jobs/cleaner/cleanertest"
	"github.com/ebbstream/ebb/jobs/retention"
	"github.com/ebbstream/ebb/jobs/retention/retentiontest"
)

func TestIndexIsARetentionStore(t *testing.T) {
	t.Parallel()
	retentiontest.Run(t, func(*testing.T) retentiontest.Fixture {
		x := newIndex(0)
		return retentiontest.Fixture{
			Store: x,
			CreateLog: func(_ context.Context, maxAge time.Duration) (retention.LogID, error) {
				return x.createLog(maxAge), nil
			},
			SetMaxAge: func(_ context.Context, log retention.LogID, maxAge time.Duration) error {
				x.setRetention(log, maxAge)
				return nil
			},
			Append: func(_ context.Context, size int64, logs ...retention.LogID) (string, error) {
				key := rand.Text()
				x.reserve(key, time.Hour)
				return key, x.commit(key, size, logs...)
			},
			Bytes: func(_ context.Context, log retention.LogID) (int64, error) {
				x.mu.Lock()
				defer x.mu.Unlock()
				return x.logs[log].end - x.logs[log].start, nil
			},
			DeadObjects: func(ctx context.Context) (keys []string, err error) {
				claim, err := x.Claim(ctx, 1000, time.Hour)
				for _, object := range claim.Objects {
					keys = append(keys, object.Key)
				}
				return keys, err
			},
		}
	})
}

func TestIndexIsACleanerQueue(t *testing.T) {
	t.Parallel()
	cleanertest.Run(t, func(*testing.T) cleanertest.Fixture {
		x := newIndex(0)
		return cleanertest.Fixture{
			Queue: x,
			Reserve: func(_ context.Context, ttl time.Duration) (string, error) {
				key := rand.Text()
				x.reserve(key, ttl)
				return key, nil
			},
			Commit: func(_ context.Context, key string) error { return x.commit(key, 1, x.createLog(0)) },
			Abandon: func(_ context.Context, key string) error {
				x.abandon(key, 0)
				return nil
			},
			Expire: func(ctx context.Context, key string) error {
				for id, log := range x.logs {
					if len(log.batches) > 0 && log.batches[0].key == key {
						x.trim(id, 0)
					}
				}
				_, err := x.Purge(ctx, 1)
				return err
			},
		}
	})
}
