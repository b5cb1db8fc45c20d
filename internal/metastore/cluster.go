package metastore

import (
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
		id    string
		epoch int32
	)
	err := s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) {
		tx.Queue(`INSERT INTO cluster (singleton, id) VALUES (1, $1) ON CONFLICT DO NOTHING`, strings.ToLower(rand.Text()))
		tx.Queue(`SELECT id, leader_epoch FROM cluster`).Into(&id, &epoch)
	})
	s.clusterID = meta.ClusterID(id)
	s.epoch.Store(epoch)
	return err
}

// ID answers from memory.
func (s *Cluster) ID() meta.ClusterID { return s.clusterID }
