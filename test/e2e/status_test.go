package e2e

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func statusCommand(b *harness.Broker, args ...string) harness.Command {
	return harness.Ebb(append([]string{"status"}, args...)...).WithEnv("EBB_ADMIN=" + b.HTTP)
}

func TestStatusSplitsStoredBytesByWhyTheyAreThere(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		const kib = 1 << 10
		b := s.Start("--cleaner-grace=1h")
		b.CreateTopic("kept", 1)
		b.CreateTopic("gone", 1)
		client := b.Client(kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.NoCompression()))
		// writeObject sends the records in one request, once the client knows their topics.
		writeObject := func(kibsByTopic map[string]int) {
			for topic, kibs := range kibsByTopic {
				client.Produce(t.Context(), &kgo.Record{Topic: topic, Value: make([]byte, kibs*kib)}, nil)
			}
			harness.Must(t, client.Flush(harness.Context(t)))
		}
		writeObject(map[string]int{"kept": 0})
		writeObject(map[string]int{"gone": 100})
		writeObject(map[string]int{"kept": 10, "gone": 30})
		commitAt(b, "slow\x1b[2J", "kept", 1)
		b.CreateTopic("spare", 2)
		b.DeleteTopic("gone")
		b.JobsCommand("run", "retention").Succeeds(t)

		stored := printedJSON[adminapi.Status](t, statusCommand(b)).Storage
		harness.WantEqual(t, "objects", int(stored.Objects), len(s.DataKeys()))
		harness.WantEqual(t, "live, pinned and dead KiB", [3]int64{stored.Live / kib, stored.Pinned / kib, stored.Dead / kib}, [3]int64{10, 30, 100})
		harness.WantEqual(t, "their sum", stored.Live+stored.Pinned+stored.Dead, stored.Bytes)

		text := strings.Join(strings.Fields(statusCommand(b, "--top=1").Succeeds(t)), " ")
		harness.WantText(t, text, "Housekeeping", "SIZE kept 1 2 10.", "(and 1 more)", `slow\x1b[2J empty 1`, b.Kafka)
		b.Stop()
	})
}

func TestStatusStillShowsTheJobsWithoutTheControlPlane(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	database := s.ProxyDatabase()
	b := s.Start()
	database.Refuse()
	testenv.Eventually(t, "a job to fail", func() bool { return strings.Contains(b.JobsCommand("list").Succeeds(t), "failing") })
	stdout, _ := statusCommand(b).Run(t, 1)
	harness.WantText(t, stdout, "The control plane is unavailable", "retention", "failing")
	b.JobsCommand("pause", "cleaner").Fails(t, 1, "unavailable")
}
