package test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/testenv"
)

func (b *broker) statusCommand(args ...string) command {
	return ebb(append([]string{"status"}, args...)...).withEnv("EBB_ADMIN=" + b.http)
}

func TestStatusSplitsStoredBytesByWhyTheyAreThere(t *testing.T) {
	onEachStack(t, func(t *testing.T, s *stack) {
		const kib = 1 << 10
		b := s.start("--cleaner-grace=1h")
		b.createTopic("kept", 1)
		b.createTopic("gone", 1)
		client := b.client(kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.NoCompression()))
		// writeObject sends the records in one request, once the client knows their topics.
		writeObject := func(kibsByTopic map[string]int) {
			for topic, kibs := range kibsByTopic {
				client.Produce(t.Context(), &kgo.Record{Topic: topic, Value: make([]byte, kibs*kib)}, nil)
			}
			must(t, client.Flush(guarded(t)))
		}
		writeObject(map[string]int{"kept": 0})
		writeObject(map[string]int{"gone": 100})
		writeObject(map[string]int{"kept": 10, "gone": 30})
		b.commitAt("slow\x1b[2J", "kept", 1)
		b.createTopic("spare", 2)
		b.deleteTopic("gone")
		b.jobsCommand("run", "retention").succeeds(t)

		stored := printedJSON[adminapi.Status](t, b.statusCommand()).Storage
		wantEqual(t, "objects", int(stored.Objects), len(s.dataKeys()))
		wantEqual(t, "live, pinned and dead KiB", [3]int64{stored.Live / kib, stored.Pinned / kib, stored.Dead / kib}, [3]int64{10, 30, 100})
		wantEqual(t, "their sum", stored.Live+stored.Pinned+stored.Dead, stored.Bytes)

		text := strings.Join(strings.Fields(b.statusCommand("--top=1").succeeds(t)), " ")
		wantText(t, text, "Housekeeping", "SIZE kept 1 2 10.", "(and 1 more)", `slow\x1b[2J empty 1`, b.kafka)
		b.stop()
	})
}

func TestStatusStillShowsTheJobsWithoutTheControlPlane(t *testing.T) {
	t.Parallel()
	s := sharedStack(t)
	database := s.proxyDatabase()
	b := s.start()
	database.Refuse()
	testenv.Eventually(t, "a job to fail", func() bool { return strings.Contains(b.jobsCommand("list").succeeds(t), "failing") })
	stdout, _ := b.statusCommand().run(t, 1)
	wantText(t, stdout, "The control plane is unavailable", "retention", "failing")
	b.jobsCommand("pause", "cleaner").fails(t, 1, "unavailable")
}
