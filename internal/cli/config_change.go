package cli

import (
	"context"
	"net/http"
	"unicode/utf8"

	"github.com/ebbstream/ebb/internal/adminapi"
)

// configChange is what set and unset have in common.
type configChange struct {
	deletionFlags
	configScope
}

type configSetCmd struct {
	Settings []string `arg:"" name:"key=value" help:"Settings, such as retention.ms=7d, retention.bytes=1GiB or dedupe.enable=true."`

	configChange
}

// Run sets the values.
func (cmd *configSetCmd) Run(ctx context.Context, con *console, parent *configCmd) error {
	var typed []pair
	values := make(map[string]string)
	for _, text := range cmd.Settings {
		setting, err := parsePair(text)
		switch _, twice := values[setting.key]; {
		case err != nil:
			return usagef("%w; for example retention.ms=7d", err)
		case twice:
			return usagef("%q is named twice", setting.key)
		case !utf8.ValidString(text): // JSON would silently replace the invalid bytes
			return usagef("%q is not UTF-8", text)
		}
		typed, values[setting.key] = append(typed, setting), plainValue(setting)
	}
	return cmd.send(ctx, con, parent, adminapi.SettingsChange{Set: values}, describeMissingUnit(typed))
}

type configUnsetCmd struct {
	Keys []string `arg:"" name:"key" help:"Keys to inherit again."`

	configChange
}

// Run removes the values.
func (cmd *configUnsetCmd) Run(ctx context.Context, con *console, parent *configCmd) error {
	return cmd.send(ctx, con, parent, adminapi.SettingsChange{Unset: cmd.Keys}, nil)
}

func (cmd *configChange) send(ctx context.Context, con *console, parent *configCmd, change adminapi.SettingsChange, hints []string) error {
	path, err := cmd.path()
	if err != nil {
		return err
	}
	c, err := parent.adminClient(con)
	if err != nil {
		return err
	}
	if cmd.previews(con) {
		preview, err := cmd.preview(ctx, c, path, change, hints)
		switch {
		case err != nil:
			return cmd.withAdvice(err)
		case cmd.DryRun:
			return preview.print(con, parent.JSON)
		case preview.loses():
			if err := ask(ctx, con, preview.question()...); err != nil {
				return err
			}
		}
	}
	changed, err := callAdmin[adminapi.ChangedSettings](ctx, c, http.MethodPatch, path, change)
	if err != nil {
		return cmd.withAdvice(err)
	}
	return parent.show(con, changed.Settings)
}
