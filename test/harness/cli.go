package harness

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ebbstream/ebb/internal/testenv"
)

// ConfigCommand is `ebb config` with the words of line, aimed at this broker.
func (b *Broker) ConfigCommand(line string) Command {
	return Ebb(strings.Fields("config " + line)...).WithEnv("EBB_ADMIN=" + b.HTTP)
}

// RunConfig runs `ebb config`, and returns its output with one space between columns.
func (b *Broker) RunConfig(line string) string {
	b.T.Helper()
	var text strings.Builder
	for row := range strings.Lines(b.ConfigCommand(line).Succeeds(b.T)) {
		fmt.Fprintln(&text, strings.Join(strings.Fields(row), " "))
	}
	return text.String()
}

// DelayedCommand is `ebb delayed`, aimed at this broker.
func (b *Broker) DelayedCommand(args ...string) Command {
	return Ebb(append([]string{"delayed"}, args...)...).WithEnv("EBB_ADMIN=" + b.HTTP)
}

// Ebb is a client command aimed at this broker.
func (b *Broker) Ebb(args ...string) Command {
	return Ebb(args...).WithEnv("EBB_BROKERS=" + b.Kafka)
}

// Kcat is kcat, aimed at this broker.
func (b *Broker) Kcat(args ...string) Command {
	return Command{Program: testenv.Program(b.T, "kcat"), Args: slices.Concat([]string{"-b", b.Kafka}, args)}
}

// JobsCommand is `ebb jobs`, aimed at this broker.
func (b *Broker) JobsCommand(args ...string) Command {
	return Ebb(append([]string{"jobs"}, args...)...).WithEnv("EBB_ADMIN=" + b.HTTP)
}
