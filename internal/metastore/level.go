package metastore

import (
	"context"
	"fmt"
	"strconv"

	"github.com/ebbstream/ebb/internal/events"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/schema"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// checkLevel refuses a policy that a cluster at a format level can't enforce.
func checkLevel(level int, policy map[string]string) error {
	if needed, key := settings.Level(policy); needed > level {
		return fmt.Errorf("%w: %s=%s needs level %d, and the cluster is at %d: run `ebb upgrade`", meta.ErrFormatLevel, key, policy[key], needed, level)
	}
	return nil
}

// FormatLevel returns the cluster's. Each part of the store has this method.
func (s *shared) FormatLevel(ctx context.Context) (level int, err error) {
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) { tx.Queue(`SELECT format_level FROM cluster`).Into(&level) })
	return level, sqldb.Wrap(err, "read the format level")
}

// CheckUpgrade returns the format level, with the error that [Cluster.Upgrade] would give.
func (s *Cluster) CheckUpgrade(ctx context.Context) (level int, err error) {
	err = s.db.Do(ctx, sqldb.Read, func(tx *sqldb.Tx) (err error) {
		level, err = checkUpgrade(tx)
		return err
	})
	return level, sqldb.Wrap(err, "raise the format level")
}

const selectRelease1Brokers = `SELECT id FROM brokers WHERE schema_version = 1 AND expires_at > now_ms() ORDER BY id`

func checkUpgrade(tx *sqldb.Tx) (level int, err error) {
	var (
		older []int32
		id    int32
	)
	tx.Queue(`SELECT format_level FROM cluster`).Into(&level)
	tx.Queue(selectRelease1Brokers).Into(&id).Each(func() { older = append(older, id) })
	if err := tx.Send(); err != nil || len(older) == 0 {
		return level, err
	}
	return level, fmt.Errorf("%w: stop or upgrade the brokers with the ids %v", meta.ErrOlderBroker, older)
}

// Upgrade raises the format level to the newest, unless it is there. From then on no broker
// of an older release can read a log or change anything. The cluster marker must have the new
// format first.
func (s *Cluster) Upgrade(ctx context.Context) error {
	err := s.db.Alter(ctx, func(tx *sqldb.Tx) error {
		tx.Lock(sqldb.Lock{Class: schema.MembershipLocks})
		level, err := checkUpgrade(tx)
		if err != nil || level >= meta.FormatLevel {
			return err
		}
		tx.Queue(`UPDATE cluster SET format_level = $1`, meta.FormatLevel)
		events.Record(tx, events.Change{Action: events.ClusterUpgrade, Key: "format level", Old: strconv.Itoa(level), New: strconv.Itoa(meta.FormatLevel)})
		schema.RefuseRelease1(tx)
		if s.db.Postgres() { // a SQLite file has one user at a time
			if err := schema.FenceRelease1(tx); err != nil {
				return err
			}
		}
		beginBackfill(tx) // after the fence, which has waited for release 1's last commits
		return nil
	})
	return sqldb.Wrap(err, "raise the format level")
}
