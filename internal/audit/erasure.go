package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/units"
)

// maxUnreadableTopics bounds the topics that a summary names.
const maxUnreadableTopics = 1000

// Deadlines is what a check needs of [metastore.Erasure].
type Deadlines interface {
	Status(ctx context.Context) (meta.ErasureStatus, error)
}

// markReferenced notes which batches r refers to.
func (o *objectContents) markReferenced(r reference) {
	// Only a record that was trimmed or whose topic was deleted waits for a purge.
	o.mayAwaitPurge = o.mayAwaitPurge || !r.storedAt(r.FirstOffset)
	offset := r.FirstOffset
	for i := o.search(r.Position); i < len(o.batches) && o.batches[i].position < r.Position+r.Size; i++ {
		b := &o.batches[i]
		offset = r.offsetOf(b.offset, offset)
		b.needed = b.needed || r.Duplicates == 0 && r.storedAt(offset)
		offset += int64(b.span)
	}
}

// unreadable sums up, by topic, the batches that hold anything which no consumer can get.
func (o *objectContents) unreadable() map[string]int64 {
	bytes := map[string]int64{}
	for _, b := range o.batches {
		if !b.needed {
			bytes[o.topics[b.topic]] += int64(b.size)
		}
	}
	return bytes
}

// checkErasure goes by what the store holds, and not by what the index says of it: each
// unreadable byte must have a deadline, and one that has not passed.
func (c *checker) checkErasure(ctx context.Context, contents map[meta.ObjectID]*objectContents) error {
	var ids []meta.ObjectID
	for id, o := range contents {
		for topic, bytes := range o.unreadable() {
			if _, named := c.summary.UnreadableTopics[topic]; named || len(c.summary.UnreadableTopics) < maxUnreadableTopics {
				c.summary.UnreadableTopics[topic] += bytes
			}
			c.summary.UnreadableBytes += bytes
			ids = append(ids, id)
		}
	}
	if c.Deadlines == nil || len(ids) == 0 {
		return nil
	}
	slices.Sort(ids)
	for some := range slices.Chunk(slices.Compact(ids), objectsPerLookup) {
		status, err := c.Deadlines.Status(ctx)
		if err != nil || status.Level < 2 {
			return err
		}
		rows, err := c.Index.findDeadlines(ctx, some)
		for _, row := range rows {
			if err == nil {
				err = c.checkDeadline(row, contents[row.ID], status)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) checkDeadline(row deadlineRow, o *objectContents, status meta.ErasureStatus) error {
	var fault string
	queued := row.releasing || row.purging && o.mayAwaitPurge
	switch deadline := meta.Deadline(row.eraseBy, status.Grace.Milliseconds()); {
	case row.backfilling:
		return nil
	case row.eraseBy != 0 && deadline < status.Now:
		fault = "were to be gone by " + time.UnixMilli(deadline).UTC().Format(time.RFC3339)
	case row.eraseBy == 0 && queued && status.Overdue() > 0:
		fault = "wait for retention to purge them, which has missed a deadline"
	case row.eraseBy == 0 && !queued && row.refs > 0:
		fault = "have no erasure deadline"
	default:
		return nil
	}
	var total int64
	bytes := o.unreadable()
	for _, n := range bytes {
		total += n
	}
	topics := slices.Sorted(maps.Keys(bytes))
	f := adminapi.Finding{Kind: Unerased, Object: c.Index.cluster.KeyOf(row.ObjectName), Topic: topics[0]}
	f.Detail = fmt.Sprintf("%s that nobody can read %s; of %.500s", units.FormatSize(total), fault, strings.Join(topics, ", "))
	return c.report(f)
}

// deadlineRow is an object's erasure deadline, and whether the purger may be about to give it one.
type deadlineRow struct {
	meta.ObjectName
	refs                            int32
	eraseBy                         int64 // 0 if it has none
	purging, releasing, backfilling bool
}

func (s *Index) findDeadlines(ctx context.Context, ids []meta.ObjectID) (rows []deadlineRow, err error) {
	err = s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		var (
			row       deadlineRow
			releasing = map[meta.ObjectID]bool{}
		)
		tx.Queue(`SELECT EXISTS (SELECT 1 FROM purges), EXISTS (SELECT 1 FROM backfill)`).Into(&row.purging, &row.backfilling)
		tx.Queue(`SELECT DISTINCT object_id FROM releases WHERE object_id IN $1`, sqldb.Ints(ids)).
			Into(&row.ID).Each(func() { releasing[row.ID] = true })
		// The references of an object that was rewritten lately may have moved while they were read.
		tx.Queue(`
			SELECT id, nonce, refs, coalesce(erase_by, 0) FROM objects
			WHERE id IN $1 AND (erase_by IS NOT NULL OR leased_until < now_ms() - $2) ORDER BY id`, sqldb.Ints(ids), swapMargin).
			Into(&row.ID, &row.Nonce, &row.refs, &row.eraseBy).Each(func() {
			row.releasing = releasing[row.ID]
			rows = append(rows, row)
		})
	})
	return rows, sqldb.Wrap(err, "read erasure deadlines")
}
