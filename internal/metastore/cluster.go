package metastore

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// Cluster is what holds for the cluster as a whole: its id, its leader epoch and the
// counter of producer ids.
type Cluster struct{ *shared }

// initCluster gives an empty database a cluster id, and reads the id and the epoch.
func (s *shared) initCluster(ctx context.Context) error {
	var (
		id, kind string
		epoch    int32
	)
	err := s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) {
		tx.Queue(`INSERT INTO cluster (singleton, id, kind) VALUES (1, $1, $2) ON CONFLICT DO NOTHING`,
			strings.ToLower(rand.Text()), string(cmp.Or(s.config.Kind, Broker)))
		tx.Queue(`SELECT id, kind, leader_epoch FROM cluster`).Into(&id, &kind, &epoch)
	})
	if err != nil {
		return err
	}
	s.clusterID, s.kind = meta.ClusterID(id), Kind(kind)
	s.epoch.Store(epoch)
	return s.config.Kind.check(s.kind)
}

// ID answers from memory.
func (s *Cluster) ID() meta.ClusterID { return s.clusterID }

// Kind answers from memory.
func (s *Cluster) Kind() Kind { return s.kind }
