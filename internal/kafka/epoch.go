package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ebbstream/ebb/internal/meta"
)

// leaderEpoch is that of every partition. It changes when the database fails over.
func (s *Server) leaderEpoch() int32 { return s.cfg.ControlPlane.Cluster.LeaderEpoch() }

// logAtEpoch is [lookup.log] for a request that carries the client's current leader epoch,
// which it validates as in KIP-320.
func (s *Server) logAtEpoch(l lookup, partition, epoch int32) (meta.LogID, error) {
	log, err := l.log(partition)
	switch current := s.leaderEpoch(); {
	case err != nil || epoch < 0 || epoch == current:
		return log, err
	case epoch < current:
		return 0, refuse(kerr.FencedLeaderEpoch, "leader epoch %d is older than %d", epoch, current)
	default:
		return 0, refuse(kerr.UnknownLeaderEpoch, "leader epoch %d is newer than %d", epoch, current)
	}
}

// checkEpochUnchanged fails a request if the leader epoch has changed since it began: the
// offsets that it read may stand for other records now.
func (s *Server) checkEpochUnchanged(began int32) error {
	if s.leaderEpoch() != began {
		return refuse(kerr.NotLeaderForPartition, "leader epoch %d ended during the request", began)
	}
	return nil
}
