package kafka

import (
	"context"
	"log/slog"
	"strings"
	"unicode"

	"github.com/ebbstream/ebb/internal/logthrottle"
)

// maxText bounds, in bytes, a text that may contain client input.
const maxText = 1000

// throttledLog is for events that clients can trigger at will. It logs each message at
// most once a minute, so messages must be constants.
type throttledLog struct {
	logger   *slog.Logger
	throttle logthrottle.Keyed // by message
}

func (l *throttledLog) info(message string, args ...any)  { l.log(slog.LevelInfo, message, args) }
func (l *throttledLog) warn(message string, args ...any)  { l.log(slog.LevelWarn, message, args) }
func (l *throttledLog) error(message string, args ...any) { l.log(slog.LevelError, message, args) }

func (l *throttledLog) log(level slog.Level, message string, args []any) {
	suppressed, ok := l.throttle.Allow(message)
	if !ok {
		return
	}
	if suppressed > 0 {
		args = append(args, "suppressed", suppressed)
	}
	l.logger.Log(context.Background(), level, message, args...)
}

// printable makes text short, valid UTF-8 and harmless in a terminal.
func printable(text string) string {
	if len(text) > maxText {
		text = text[:maxText] + "…"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
