package e2e

import (
	"log/slog"
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

func TestARepeatedFlagAndAnUnknownVariableGetAWarning(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	serve := s.ServeCommand().WithEnv("EBB_RETENTON_INTERVAL=1s")
	serve.Args = append(serve.Args, "--listen", "127.0.0.1:0")
	b := s.StartAs(serve)
	b.AwaitLogged(slog.LevelWarn, "--listen")
	b.AwaitLogged(slog.LevelWarn, "EBB_RETENTON_INTERVAL", "EBB_RETENTION_INTERVAL")

	stdout, stderr := cli(b, "topic list --json --timeout 1m --timeout 2m").WithEnv("EBB_BROKER=elsewhere:9092").Run(t, 0)
	harness.WantEqual(t, "standard output", stdout, "[]\n")
	harness.WantText(t, stderr, "warning", "--timeout", "EBB_BROKER ", "EBB_BROKERS")
}
