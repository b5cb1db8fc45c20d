package cli

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ebbstream/ebb/internal/meta"
)

// holdingTransaction is the open transaction at whose first record a reader of committed records stops.
type holdingTransaction struct {
	ID          string `json:"id"`
	FirstOffset int64  `json:"first_offset"`
}

// lagging lists the partitions in which some groups have lag.
func lagging(groups ...*groupDescription) (partitions kadm.TopicsSet) {
	for _, g := range groups {
		for _, p := range g.Partitions {
			if p.Lag > 0 {
				partitions.Add(p.Topic, p.Partition)
			}
		}
	}
	return partitions
}

// discountControlRecords ends the lag in the partitions that have nothing else left, as most
// clients never commit past one.
func (c *client) discountControlRecords(ctx context.Context, groups ...*groupDescription) error {
	ends, err := c.listRecordEnds(ctx, lagging(groups...))
	for _, g := range groups {
		for i, p := range g.Partitions {
			if end, ok := ends.Lookup(p.Topic, p.Partition); ok && end.Err == nil && p.End-p.Lag >= end.Offset {
				g.Lag, g.Partitions[i].Lag = g.Lag-p.Lag, 0
			}
		}
	}
	return err
}

// findHoldingTransactions names them in the partitions in which a group has lag. It asks only about
// those with unstable offsets, so a cluster without transactions need not know the requests.
func (c *client) findHoldingTransactions(ctx context.Context, g *groupDescription) error {
	topics := lagging(g).Topics()
	if len(topics) == 0 {
		return nil
	}
	stable, err := c.admin.ListCommittedOffsets(ctx, topics...)
	var held kadm.TopicsSet
	for _, p := range g.Partitions {
		if o, ok := stable.Lookup(p.Topic, p.Partition); ok && o.Err == nil && p.Lag > 0 && o.Offset < p.End {
			held.Add(p.Topic, p.Partition)
		}
	}
	if err != nil || len(held) == 0 {
		return err
	}
	described, err := c.admin.DescribeProducers(ctx, held)
	oldest, ids := map[meta.TopicPartition]kadm.DescribedProducer{}, map[int64]string{}
	described.EachProducer(func(p kadm.DescribedProducer) {
		key := meta.TopicPartition{Topic: p.Topic, Partition: p.Partition}
		if old, ok := oldest[key]; p.CurrentTxnStartOffset >= 0 && (!ok || p.CurrentTxnStartOffset < old.CurrentTxnStartOffset) {
			oldest[key], ids[p.ProducerID] = p, ""
		}
	})
	if err != nil || len(ids) == 0 {
		return err
	}
	listed, err := c.admin.ListTransactions(ctx, slices.Collect(maps.Keys(ids)), []string{string(meta.TransactionOngoing)})
	for id, t := range listed {
		ids[t.ProducerID] = id
	}
	for i, p := range g.Partitions {
		if producer, ok := oldest[meta.TopicPartition{Topic: p.Topic, Partition: p.Partition}]; ok {
			g.Partitions[i].HeldBy = &holdingTransaction{ids[producer.ProducerID], producer.CurrentTxnStartOffset}
		}
	}
	return err
}
