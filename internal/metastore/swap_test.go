package metastore

import (
	"testing"

	"github.com/ebbstream/ebb/internal/meta"
)

func TestASwapPassesOverTheLogsOfADeletedTopicInOneTransaction(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		topic := r.topic("t", 50)
		var batches []meta.Batch
		for _, log := range topic.Logs {
			batches = append(batches, plain(log, 1))
		}
		contents, _, err := r.Rewrites.Contents(t.Context(), []meta.Object{r.write(batches...).Extents[0].Object})
		r.ok(err)
		copied := meta.Rewritten{Object: r.reserve(), Size: 1, MergeAt: never}
		for i, p := range contents {
			p.Object = copied.Object
			copied.Moves = append(copied.Moves, meta.Move{From: []*meta.Placed{&contents[i]}, To: p})
		}
		b, err := r.Rewrites.Backlog(t.Context())
		r.ok(err)
		r.ok(r.Topics.Delete(t.Context(), topic.ID))

		chunks := 0
		r.atEach("swap locked", func() { chunks++ })
		made, err := r.Rewrites.Swap(t.Context(), meta.RewriteLease{Now: b.Now, Until: never, ErasureFrom: b.ErasureFrom}, copied)
		r.ok(err)
		if len(contents) != 50 || len(made) > 0 || chunks != 1 {
			t.Errorf("%d of %d moves were made, in %d transactions", len(made), len(contents), chunks)
		}
	})
}
