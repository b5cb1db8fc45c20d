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
		prefixes := make([]string, maxPrefixes)
		for i := range prefixes {
			prefixes[i] = fmt.Sprint("tenant", i)
		}
		r.exec(`INSERT INTO policies SELECT 0, item, 'retention.ms', '5' FROM $1 AS v`, sqldb.Texts(prefixes))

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
