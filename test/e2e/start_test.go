package e2e

import (
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestBadValueStopsTheStartAndNamesItsFlag(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ flag, value, example string }{
		{"shutdown-grace", "10", "--shutdown-grace=10s"},
		{"cache-size", "64M", "--cache-size=256MiB"},
		{"listen", "9092", "127.0.0.1:9092"},
		{"log-level", "loud", "debug"},
		{"advertise", "0.0.0.0:9092", "example"},
		{"jobs", "retension", "retention"},
		{"object-store", "gs://bucket", "s3://"},
	} {
		variable := "EBB_" + strings.ToUpper(strings.ReplaceAll(test.flag, "-", "_"))
		serve := harness.Ebb("serve").WithEnv("EBB_LISTEN=127.0.0.1:0", "EBB_HTTP=127.0.0.1:0")
		serve.WithEnv(variable+"="+test.value).Fails(t, 2, "--"+test.flag, test.value, test.example)
		serve.Args = []string{"serve", "--" + test.flag, test.value}
		serve.Fails(t, 2, "--"+test.flag, test.value, test.example)
	}
}

func TestErrorsOfTheStartShowNoPassword(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	database := s.ProxyDatabase()
	database.Refuse()
	_, where, _ := strings.Cut(database.URL, "@")
	secretURL := "postgres://ebb:hunter2@" + where
	for _, test := range []struct {
		serve harness.Command
		code  int
		cause string
	}{
		{s.ServeCommand("--control-plane", secretURL), 1, "control plane"},
		{s.ServeCommand("--control-plane", "postgres://ebb:hunter2@127.0.0.1:port/ebb"), 2, "--control-plane"},
		{s.ServeCommand("--object-store", "s3://key:hunter2@bucket"), 2, "--object-store"},
		{s.ServeCommand(secretURL), 2, "unexpected argument"},
		{harness.EmbeddedStack(t).ServeCommand().WithEnv("EBB_CONTROL_PLANE=" + secretURL), 2, "--object-store"},
	} {
		if stderr := test.serve.Fails(t, test.code, test.cause); strings.Contains(stderr, "hunter2") {
			t.Errorf("the password is in:\n%s", stderr)
		}
	}
}

func TestDataDirServesOneBrokerAtATime(t *testing.T) {
	t.Parallel()
	s := harness.EmbeddedStack(t)
	first := s.Start()
	s.ServeCommand().Fails(t, 1, s.DataDir, "another")
	first.Write("orders", "one")
	first.Stop()
	harness.WantEqual(t, "records", asLines(s.Start().Read("orders", 1)), "one\n")
}

func TestPortInUseIsNamed(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	harness.EmbeddedStack(t).ServeCommand("--listen", b.Kafka).Fails(t, 1, b.Kafka, "in use")
	harness.EmbeddedStack(t).ServeCommand("--http", b.HTTP).Fails(t, 1, b.HTTP, "in use")
}

func TestDatabaseAndStoreOfDifferentClustersAreRefused(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.Write("orders", "one")
		b.Stop()
		keys := s.Keys()

		emptyDatabase := []string{"--data-dir", t.TempDir(), "--object-store", "file://" + s.DataDir + "/objects"}
		emptyStore := []string{"--object-store", "file://" + t.TempDir()}
		if s.Database != "" {
			emptyDatabase = []string{"--control-plane", testenv.Postgres(t)}
			emptyStore = []string{"--object-store", testenv.S3(t)}
		}
		for range 2 { // a refused start must leave nothing that lets the next one in
			s.ServeCommand(emptyDatabase...).Fails(t, 1, "cluster", "object store")
			s.ServeCommand(emptyStore...).Fails(t, 1, "marker", "object store")
		}

		if now := s.Keys(); !slices.Equal(now, keys) {
			t.Errorf("the store went from %q to %q", keys, now)
		}
		harness.WantEqual(t, "records", asLines(s.Start().Read("orders", 1)), "one\n")
	})
}

func TestVersionedBucketGetsAWarning(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	testenv.EnableVersioning(t, s.Store)
	s.Start().AwaitLogged(slog.LevelWarn, "version", "space")
}

func TestSignalEndsAStartThatHangs(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	hung := s.ProxyStore().HoldReplies(func(*http.Request) bool { return true })
	p := s.ServeCommand().Start(t)
	harness.Await(t, "the first call to the store", hung)
	p.Signal(syscall.SIGINT)
	p.WantExit(0)
	harness.WantEqual(t, "errors", p.Logged(slog.LevelError), "")
	harness.WantEqual(t, "standard output", p.Stdout.String(), "")
}
