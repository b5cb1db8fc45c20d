package cli

import (
	"context"
	"net/http"
	"unicode/utf8"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/units"
)

// configChange is what set and unset have in common.
type configChange struct {
	DryRun bool `help:"Change nothing, and tell what the change would delete from each topic."`

	configScope
}

type configSetCmd struct {
	Settings []string `arg:"" name:"key=value" help:"Settings, such as retention.ms=7d, retention.bytes=1GiB or dedupe.enable=true."`

	configChange
}

// Run sets the values.
func (cmd *configSetCmd) Run(ctx context.Context, con *console, parent *configCmd) error {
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
		values[setting.key] = plainValue(setting)
	}
	return cmd.send(ctx, con, parent, adminapi.SettingsChange{Set: values})
}

type configUnsetCmd struct {
	Keys []string `arg:"" name:"key" help:"Keys to inherit again."`

	configChange
}

// Run removes the values.
func (cmd *configUnsetCmd) Run(ctx context.Context, con *console, parent *configCmd) error {
	return cmd.send(ctx, con, parent, adminapi.SettingsChange{Unset: cmd.Keys})
}

func (cmd *configChange) send(ctx context.Context, con *console, parent *configCmd, change adminapi.SettingsChange) error {
	path, err := cmd.path()
	if err != nil {
		return err
	}
	c, err := parent.adminClient(con)
	if err != nil {
		return err
	}
	change.DryRun = cmd.DryRun
	changed, err := callAdmin[adminapi.ChangedSettings](ctx, c, http.MethodPatch, path, change)
	switch {
	case err != nil:
		return cmd.withAdvice(err)
	case !cmd.DryRun:
		return parent.show(con, changed.Settings)
	case parent.JSON:
		return writeJSON(con.out, changed.Losses)
	}
	return showLosses(con, changed.Losses)
}

func showLosses(con *console, losses []adminapi.TopicLoss) error {
	if len(losses) == 0 {
		return con.printf("This would change no topic's retention. Nothing was changed.")
	}
	var records, bytes int64
	rows := [][]string{{"TOPIC", "RECORDS", "SIZE"}}
	for _, loss := range losses {
		records, bytes = records+loss.Records, bytes+loss.Bytes
		rows = append(rows, []string{loss.Topic, formatInt(loss.Records), units.FormatSize(loss.Bytes)})
	}
	if err := con.table(rows); err != nil {
		return err
	}
	return con.printf("This would delete %s (%s) now. Nothing was changed.", plural(records, "record"), units.FormatSize(bytes))
}
