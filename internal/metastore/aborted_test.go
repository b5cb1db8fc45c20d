package metastore

import (
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// One merged extent can have thousands.
func TestAbortedRangesArePurgedInBoundedChunks(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		const ranges, chunk = 500, 100
		topic := r.topic("t", 1)
		r.write(plain(topic.Logs[0], 2*ranges))
		r.exec(`INSERT INTO aborted_ranges (`+abortedColumns+`) SELECT CAST($2 AS integer), 2 * item + 1, 2 * item, 2 * item + 2, 7 FROM $1 AS v`,
			sqldb.Ints(upTo(ranges)), topic.Logs[0])
		r.ok(r.Topics.Delete(t.Context(), topic.ID))
		for left := ranges - chunk; left >= 0; left -= chunk {
			purged, err := r.Retention.Purge(t.Context(), chunk)
			r.ok(err)
			if got := r.count("aborted_ranges"); got != left || purged.Rows < chunk {
				t.Fatalf("%d are left after %+v, want %d", got, purged, left)
			}
		}
		r.collect()
		r.expectNoTopicLeft()
	})
}

// Each restore or failover that loses an abort repeats it at another offset.
func TestARestoreReopensOnceATransactionThatFootersEndAtDifferentOffsets(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		log := r.topic("t", 1).Logs[0]
		r.write(plain(log, 4))
		r.ok(r.Rewrites.Recover(t.Context(), nil, []meta.RecoveredLog{{
			Log: log, End: 4, EndPosition: 1000, Aborted: meta.AbortedRanges{{ProducerID: 7, First: 1, Last: 4}, {ProducerID: 7, First: 1, Last: 9}},
		}}))
		r.expectCommitted(log, 0, "1/4 []")
		r.expireTransactions()
		r.expectCommitted(log, 0, "5/5 [1-4]")
	})
}

func TestWhileTheClocksDifferOnlyWhatANewLeaderEpochHasCutOffIsAborted(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		logs := r.topic("t", 2).Logs
		r.transactor("lost").send(logs[0])
		r.ok(r.Cluster.BeginEpoch(t.Context(), meta.Restart{Epoch: 1}))
		r.transactor("slow").send(logs[1])
		r.db.AdvanceClock(time.Hour)
		_, err := r.Transactions.Expire(t.Context(), "lost")
		r.ok(err)
		_, err = r.Transactions.Expire(t.Context(), "slow")
		r.refused("a timeout", err, meta.ErrClockSkew)
		r.expectCommitted(logs[0], 0, "2/2 [0-1]")
		r.expectCommitted(logs[1], 0, "0/1 []")
	})
}
