package audit

import (
	"context"
	"fmt"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// QueueLostUploads lists the store once, and queues for the cleaner the objects of a
// claim that have no row. It returns their number.
func QueueLostUploads(ctx context.Context, index *Index, store Store, lost LostUploads) (queued int, err error) {
	var names []meta.ObjectName
	flush := func() error {
		added, err := index.queueUnknown(ctx, names) // which leaves out those with a row
		queued, names = queued+len(added), names[:0]
		return err
	}
	for info, err := range store.List(ctx, "") {
		if err != nil {
			return queued, fmt.Errorf("list the object store: %w", err)
		}
		if name, ours := index.cluster.NameOf(info.Key); ours && lost.First <= name.ID && name.ID <= lost.Last {
			names = append(names, name)
		}
		if len(names) < objectsPerLookup {
			continue
		}
		if err := flush(); err != nil {
			return queued, err
		}
	}
	if err := flush(); err != nil {
		return queued, err
	}
	return queued, index.forgetLostUploads(ctx, lost)
}

// LostUploads are the ids of objects whose rows a failover may have lost.
type LostUploads struct{ First, Last meta.ObjectID }

// ClaimLostUploads returns them once their uploads have all ended, and then hides
// them from other claims for the length of lease.
func (s *Index) ClaimLostUploads(ctx context.Context, lease time.Duration) (lost LostUploads, found bool, err error) {
	err = s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) {
		tx.Queue(`UPDATE lost_uploads SET due_at = now_ms() + $1 WHERE due_at <= now_ms() RETURNING first_id, last_id`, lease.Milliseconds()).
			Into(&lost.First, &lost.Last).Each(func() { found = true })
	})
	return lost, found && err == nil, sqldb.Wrap(err, "claim the uploads of a failover")
}

// forgetLostUploads ends a claim, unless another failover has added to it.
func (s *Index) forgetLostUploads(ctx context.Context, lost LostUploads) error {
	return sqldb.Wrap(s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) {
		tx.Queue(`DELETE FROM lost_uploads WHERE last_id = $1`, lost.Last)
	}), "forget the uploads of a failover")
}
