package metastore

import (
	"errors"
	"fmt"
	"testing"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/sqldb"
)

func TestAPreviewRefusesWhatTheChangeWould(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		gone := r.topic("gone", 1).ID
		r.ok(r.Topics.Delete(t.Context(), gone))
		r.addPrefixes(maxPrefixes)

		update := meta.Update{Changes: []settings.Change{{Key: "retention.ms", Value: "6"}}}
		for policy, want := range map[meta.Policy]error{
			{Topic: gone}:            meta.ErrUnknownTopic,
			{Prefix: "one-too-many"}: settings.ErrInvalid,
			{Prefix: "tenant1"}:      nil,
		} {
			_, previewed := r.Retention.Preview(t.Context(), policy, update)
			if changed := r.Topics.Configure(t.Context(), policy, update); !errors.Is(previewed, want) || !errors.Is(changed, want) {
				t.Errorf("%+v: the preview gives %v and the change %v, want %v", policy, previewed, changed, want)
			}
		}
	})
}

func TestARemovedPrefixCountsWhileItsWaitForAnUndoHolds(t *testing.T) {
	onBothEngines(t, func(t *testing.T, r *rig) {
		removed, other := meta.Policy{Prefix: "removed"}, meta.Policy{Prefix: "other"}
		r.set(removed, settings.UndoMsKey, "3600000")
		r.ok(r.Topics.Configure(t.Context(), removed, meta.Update{Replace: true}))
		r.addPrefixes(maxPrefixes - 1)

		update := meta.Update{Changes: []settings.Change{{Key: "retention.ms", Value: "6"}}, DryRun: true}
		if err := r.Topics.Configure(t.Context(), other, update); !errors.Is(err, settings.ErrInvalid) {
			t.Errorf("one prefix too many gives %v", err)
		}
		r.ok(r.Topics.Configure(t.Context(), removed, update))
		r.exec(`UPDATE undo_holds SET ends_at = 1`)
		r.ok(r.Topics.Configure(t.Context(), other, update))
	})
}

func (r *rig) addPrefixes(n int) {
	prefixes := make([]string, n)
	for i := range prefixes {
		prefixes[i] = fmt.Sprint("tenant", i)
	}
	r.exec(`INSERT INTO policies SELECT 0, item, 'retention.ms', '5' FROM $1 AS v`, sqldb.Texts(prefixes))
}
