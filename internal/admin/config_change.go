package admin

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

// SettingsChange is the body of a PATCH of a topic's, a prefix's or the cluster's
// settings. It is made whole or not at all. Values are as Kafka's APIs take them.
type SettingsChange struct {
	Set    map[string]string `json:"set,omitempty"`
	Unset  []string          `json:"unset,omitempty"` // keys to inherit again
	DryRun bool              `json:"dry_run,omitempty"`
}

// ChangedSettings answers a [SettingsChange]. A dry run has only Losses, and any
// other only Settings.
type ChangedSettings struct {
	Settings []Setting   `json:"settings,omitzero"` // the keys named, as they are now
	Losses   []TopicLoss `json:"losses,omitzero"`   // one for each topic whose retention would differ
}

// TopicLoss is what a change would delete now, and the present settings keep.
type TopicLoss struct {
	Topic   string `json:"topic"`
	Records int64  `json:"records"`
	Bytes   int64  `json:"bytes"`
}

func (b *backend) changeSettings(r *http.Request, in SettingsChange) (ChangedSettings, error) {
	scope, err := b.readConfigScope(r)
	if err != nil {
		return ChangedSettings{}, err
	}
	update, names, err := in.update(scope)
	if err != nil {
		return ChangedSettings{}, err
	}
	if in.DryRun {
		losses, err := b.ControlPlane.Retention.Preview(r.Context(), scope.policy, update)
		preview := ChangedSettings{Losses: make([]TopicLoss, len(losses))}
		for i, loss := range losses {
			preview.Losses[i] = TopicLoss(loss)
		}
		return preview, err
	}

	err = b.ControlPlane.Topics.Configure(r.Context(), scope.policy, update)
	b.Catalog.Invalidate() // a commit whose reply was lost may have landed
	if err != nil {
		return ChangedSettings{}, err
	}
	b.logger.Info("settings changed", "scope", scope.at.String(), "name", scope.name, "set", in.Set, "unset", in.Unset, "remote", r.RemoteAddr)
	if scope, err = b.readConfigScope(r); err != nil {
		return ChangedSettings{}, fmt.Errorf("the change was made, but can't be read back: %w", err)
	}
	return ChangedSettings{Settings: scope.describe(func(entry settings.Entry) bool { return slices.Contains(names, entry.Key) })}, nil
}

// update also returns the names under which the scope stores the keys.
func (in SettingsChange) update(scope configScope) (update meta.Update, names []string, err error) {
	keys := slices.Concat(slices.Sorted(maps.Keys(in.Set)), in.Unset)
	if len(keys) == 0 {
		return update, nil, refuse(http.StatusBadRequest, `nothing to change: give "set", "unset" or both`)
	}
	if names, err = scope.storedNames(keys); err != nil {
		return update, nil, err
	}
	for i, key := range keys {
		if slices.Contains(names[:i], names[i]) {
			return update, nil, refuse(http.StatusBadRequest, "%s is named twice", names[i])
		}
		change := settings.Change{Key: key, Op: settings.Delete}
		if i < len(in.Set) {
			change.Op, change.Value = settings.Set, in.Set[key]
		}
		update.Changes = append(update.Changes, change)
	}
	return update, names, nil
}
