package brokertest_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/broker"
	"github.com/ebbstream/ebb/broker/brokertest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/scheduler"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// roundTrip writes value, and returns the first record that a group reads.
func roundTrip(t *testing.T, b *broker.Broker, value string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.AllowAutoTopicCreation(),
		kgo.DefaultProduceTopic("orders"), kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("shop"))
	ok(t, err)
	defer client.Close()
	ok(t, client.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr())
	fetches := client.PollRecords(ctx, 1)
	ok(t, fetches.Err())
	return string(fetches.Records()[0].Value)
}

func TestBrokersAreReadyAndShareNothing(t *testing.T) {
	t.Parallel()
	for name, b := range map[string]*broker.Broker{"one": brokertest.Start(t), "two": brokertest.Start(t)} {
		response, err := http.Get("http://" + b.HTTPAddr() + "/readyz")
		ok(t, err)
		response.Body.Close()
		if response.StatusCode != http.StatusOK {
			t.Errorf("broker %s answers /readyz with %s", name, response.Status)
		}
		if got := roundTrip(t, b, name); got != name {
			t.Errorf("broker %s serves the record %q", name, got)
		}
	}
}

func TestBrokerRestartsOnADirectoryOfTheTests(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	keep := func(c *broker.Config) { c.DataDir = dir }
	first := brokertest.Start(t, keep)
	roundTrip(t, first, "before")
	ok(t, first.Shutdown())

	client, err := kgo.NewClient(kgo.SeedBrokers(brokertest.Start(t, keep).Addr()), kgo.DefaultProduceTopic("orders"))
	ok(t, err)
	defer client.Close()
	record, err := client.ProduceSync(t.Context(), kgo.StringRecord("after")).First()
	ok(t, err)
	if record.Offset != 1 {
		t.Errorf("the second record has offset %d", record.Offset)
	}
}

// recordingTB records the output and the failures that Start reports, and runs its
// cleanups on demand.
type recordingTB struct {
	testing.TB
	log      strings.Builder
	failures []string
	cleanups []func()
}

func (w *recordingTB) Output() io.Writer { return &w.log }

func (w *recordingTB) Cleanup(f func()) { w.cleanups = append(w.cleanups, f) }

func (w *recordingTB) Errorf(format string, args ...any) {
	w.failures = append(w.failures, fmt.Sprintf(format, args...))
}

func (w *recordingTB) end() {
	for _, cleanup := range slices.Backward(w.cleanups) {
		cleanup()
	}
}

func TestBrokerLogsThroughItsTestAndEndsWithIt(t *testing.T) {
	t.Parallel()
	var dir string
	t.Run("test", func(t *testing.T) {
		test := &recordingTB{TB: t}
		var logger *slog.Logger
		brokertest.Start(test, func(c *broker.Config) { dir, logger = c.DataDir, c.Logger })
		test.end()
		logger.Info("too late")
		if log := test.log.String(); !strings.Contains(log, "broker stopped") || strings.Contains(log, "too late") || test.failures != nil {
			t.Errorf("the test got the failures %q and the log:\n%s", test.failures, log)
		}
	})
	if _, err := os.Stat(dir); dir == "" || !os.IsNotExist(err) {
		t.Errorf("the data directory %q outlives its test: %v", dir, err)
	}
}

func TestAbandonedJobFailsTheTest(t *testing.T) {
	t.Parallel()
	running, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	stuck := scheduler.JobFunc(func(context.Context, *scheduler.Cycle) (scheduler.Result, error) {
		close(running)
		<-release
		return scheduler.Result{}, nil
	})
	test := &recordingTB{TB: t}
	brokertest.Start(test,
		func(c *broker.Config) {
			c.ExtraJobs = []scheduler.Spec{{Name: "stuck", Job: stuck, Interval: time.Hour}}
		},
		func(c *broker.Config) { c.ShutdownGrace = time.Millisecond })
	<-running
	test.end()
	if len(test.failures) != 1 || !strings.Contains(test.failures[0], "stuck") {
		t.Errorf("the test's failures are %q, want one that names the job", test.failures)
	}
}
