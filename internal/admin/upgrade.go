package admin

import (
	"errors"
	"net/http"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/meta"
)

func upgradeRoutes() []route {
	return []route{handle("POST /v1/upgrade", (*backend).upgrade)}
}

func (b *backend) upgrade(r *http.Request, in adminapi.UpgradeRequest) (adminapi.Upgrade, error) {
	from, err := b.Upgrade(r.Context(), in.DryRun)
	if errors.Is(err, clustermarker.ErrNotOwner) {
		err = statusErrorf(http.StatusTooEarly, "%v: try again", err)
	}
	return adminapi.Upgrade{From: from, To: meta.FormatLevel, DryRun: in.DryRun, Enables: formatOf(from).Waiting}, err
}

func formatOf(level int) *adminapi.Format {
	format := &adminapi.Format{Level: level, Newest: meta.FormatLevel, Waiting: []string{}}
	if level < 2 {
		format.Waiting = []string{"merging", "erasure deadlines", "compaction", "transactions", "the consumer group protocol", "ACLs", "quotas", "undo"}
	}
	return format
}
