package e2e

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestCommandsThatServeSuggestsWorkAsTyped(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	harness.Must(t, os.Symlink(harness.Binary(t), filepath.Join(dir, "my ebb")))
	serve := harness.Command{Program: "./my ebb", Args: []string{"serve"}, Dir: dir}.
		WithEnv("EBB_LISTEN=127.0.0.1:0", "EBB_HTTP=127.0.0.1:0", "EBB_CLEANER_GRACE=").Start(t)
	testenv.Eventually(t, "the greeting", func() bool { return serve.Stdout.String() != "" || !serve.Running() })

	_, script, _ := strings.Cut(serve.Stdout.String(), "another terminal:\n")
	stdout, stderr := harness.Command{Program: "sh", Args: []string{"-ec", script}, Dir: dir}.Run(t, 0)
	harness.WantText(t, stdout, "hello\nPARTITION", "604800000 (7d)")
	harness.WantEqual(t, "remarks", stderr, "Wrote 1 record to greetings.\n")

	serve.Signal(syscall.SIGINT)
	serve.WantExit(0)
	_, err := os.Stat(filepath.Join(dir, "ebb-data", "objects"))
	harness.Must(t, err)
}

func TestHealthAndMetricsAreServedFromTheStart(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start("--job-workers=3")
	for _, path := range []string{"/healthz", "/readyz"} {
		status, _, err := b.Get(path)
		harness.Must(t, err)
		harness.WantEqual(t, path, status, http.StatusOK)
	}
	harness.WantEqual(t, "workers", b.Metric("ebb_scheduler_workers"), 3)
	harness.WantEqual(t, "trimmed bytes", b.Metric(`ebb_retention_trimmed_bytes_total{reason="time"}`), 0)
	b.Stop()
}

func TestHelpVersionAndWrongUse(t *testing.T) {
	t.Parallel()
	harness.WantText(t, harness.Ebb().Succeeds(t), "serve", "produce", "consume", "topic")
	harness.WantText(t, harness.Ebb("help", "serve").Succeeds(t), "--data-dir", "EBB_DATA_DIR")
	harness.WantText(t, harness.Ebb("version").Succeeds(t), "ebb ", " go1.")
	harness.Ebb("prodce").Fails(t, 2, `"produce"`)
	harness.Ebb("consume").Fails(t, 2, "<topic>", "consume --help")
	harness.Ebb("consume", "orders", "--from=end").Fails(t, 2, "--follow")
	harness.Ebb("topic", "alter", "orders").Fails(t, 2, "--set")
}

func TestClientCommandsGiveAdviceWhenNoBrokerAnswers(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	defer silent.Close()
	// While a connection holds a port, nothing can listen there.
	holder, err := net.Dial("tcp", silent.Addr().String())
	harness.Must(t, err)
	defer holder.Close()

	for _, args := range [][]string{{"produce", "orders"}, {"consume", "orders"}, {"topic", "list"}} {
		refusing := holder.LocalAddr().String()
		harness.Ebb(args...).WithEnv("EBB_BROKERS="+refusing).Fails(t, 1, refusing, "refused", " serve`", "--brokers")
	}
	harness.Ebb("topic", "list", "--brokers", silent.Addr().String(), "--timeout=200ms").Fails(t, 1, "no Kafka broker answers")
}
