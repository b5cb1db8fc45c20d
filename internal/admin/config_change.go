package admin

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
)

func (b *backend) changeSettings(r *http.Request, in adminapi.SettingsChange) (adminapi.ChangedSettings, error) {
	scope, err := b.readConfigScope(r)
	if err != nil {
		return adminapi.ChangedSettings{}, err
	}
	update, names, err := settingsUpdate(in, scope)
	if err != nil {
		return adminapi.ChangedSettings{}, err
	}
	if in.DryRun {
		losses, err := b.ControlPlane.Retention.Preview(r.Context(), scope.policy, update)
		preview := adminapi.ChangedSettings{Losses: make([]adminapi.TopicLoss, len(losses))}
		for i, loss := range losses {
			preview.Losses[i] = adminapi.TopicLoss(loss)
		}
		return preview, err
	}

	err = b.ControlPlane.Topics.Configure(r.Context(), scope.policy, update)
	b.Catalog.Invalidate() // a commit whose reply was lost may have been applied
	if err != nil {
		return adminapi.ChangedSettings{}, err
	}
	b.logger.Info("settings changed", "scope", scope.at.String(), "name", scope.name, "set", in.Set, "unset", in.Unset, "remote", r.RemoteAddr)
	if scope, err = b.readConfigScope(r); err != nil {
		return adminapi.ChangedSettings{}, fmt.Errorf("the change was made, but can't be read back: %w", err)
	}
	return adminapi.ChangedSettings{Settings: scope.describe(func(entry settings.Entry) bool { return slices.Contains(names, entry.Key) })}, nil
}

// settingsUpdate validates a change, and converts it for the control plane. It also
// returns the names under which the scope stores the keys.
func settingsUpdate(in adminapi.SettingsChange, scope configScope) (update meta.Update, names []string, err error) {
	keys := slices.Concat(slices.Sorted(maps.Keys(in.Set)), in.Unset)
	if len(keys) == 0 {
		return update, nil, statusErrorf(http.StatusBadRequest, `nothing to change: give "set", "unset" or both`)
	}
	if names, err = scope.storedNames(keys); err != nil {
		return update, nil, err
	}
	for i, key := range keys {
		if slices.Contains(names[:i], names[i]) {
			return update, nil, statusErrorf(http.StatusBadRequest, "%s is named twice", names[i])
		}
		change := settings.Change{Key: key, Op: settings.Delete}
		if i < len(in.Set) {
			change.Op, change.Value = settings.Set, in.Set[key]
		}
		update.Changes = append(update.Changes, change)
	}
	return update, names, nil
}
