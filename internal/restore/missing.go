package restore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/audit"
	"github.com/ebbstream/ebb/internal/meta"
)

// findMissing plans to move each start past the last missing record. The cleaner deletes
// an object only once the starts of all its logs have passed it, so the start had moved at
// least that far after the backup. Earlier records are intact only where they share an
// object with a log that has a longer retention.
func (p *Plan) findMissing(ctx context.Context, topics []meta.Topic) error {
	logs := make(map[string][]meta.LogID, len(topics))
	for _, topic := range topics {
		logs[topic.Name] = topic.Logs
	}
	losses := map[meta.LogID]*Loss{}
	summary, err := audit.Check(ctx, audit.Config{
		Index: audit.NewIndex(p.config.DB, p.config.Cluster.ID()), Store: p.config.Store, Progress: p.config.Progress,
		Report: func(f adminapi.Finding) error {
			if f.Kind != audit.Missing || f.Partition == nil {
				return nil
			}
			if int(*f.Partition) >= len(logs[f.Topic]) {
				return fmt.Errorf("topic %s has changed meanwhile, so %w", f.Topic, errLiveBroker)
			}
			log := logs[f.Topic][*f.Partition]
			if losses[log] == nil {
				losses[log] = &Loss{Topic: f.Topic, Partition: *f.Partition, log: log}
			}
			losses[log].add(f)
			return nil
		},
	})
	if err != nil {
		return err
	}
	p.Report.Other = summary.Findings
	delete(p.Report.Other, audit.Missing)
	delete(p.Report.Other, audit.Unknown)
	return p.summarize(ctx, losses)
}

func (l *Loss) add(f adminapi.Finding) {
	if f.Offsets == nil {
		l.Delayed, l.delayedIDs = l.Delayed+1, append(l.delayedIDs, f.DelayedID)
		return
	}
	l.Records += f.Offsets.Last - f.Offsets.First + 1
	l.NewStart = max(l.NewStart, f.Offsets.Last+1)
}

func (p *Plan) summarize(ctx context.Context, losses map[meta.LogID]*Loss) error {
	var logs []meta.LogID
	for log := range losses {
		logs = append(logs, log)
	}
	bounds, err := p.config.Logs.Bounds(ctx, logs)
	if err != nil {
		return err
	}
	all := &p.Report.Missing
	all.Partitions = make([]*Loss, 0, len(losses))
	for log, l := range losses {
		l.Start, l.End = bounds[log].Start, bounds[log].End
		l.NewStart = max(l.NewStart, l.Start)
		l.Intact = l.NewStart - l.Start - l.Records
		all.Lost = Lost{all.Records + l.Records, all.Intact + l.Intact, all.Delayed + l.Delayed}
		all.Partitions = append(all.Partitions, l)
	}
	slices.SortFunc(all.Partitions, func(a, b *Loss) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return nil
}
