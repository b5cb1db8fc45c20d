package e2e

import (
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func erasureOf(b *harness.Broker, topic string) adminapi.TopicErasure {
	return harness.AnswerTo[adminapi.TopicErasure](b, "/v1/explain/"+topic+"/erasure")
}

func TestUnreadableRecordsLeaveTheStoreAndTheirNeighboursStay(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.JobsCommand("pause", "merger").Succeeds(t)
		topics := b.LoseSecrets("retention.erase.ms=1000")
		ballast := b.SumOfEndOffsets(harness.BallastTopic)
		harness.WantText(t, cli(b, "explain deleted").Succeeds(t), "Its unreadable bytes will be gone by")
		harness.WantText(t, cli(b, "check --deep").Succeeds(t), topics...)

		b.JobsCommand("resume", "merger").Succeeds(t)
		for _, topic := range topics {
			testenv.Eventually(t, topic+" to count as erased", func() bool { return erasureOf(b, topic).State == adminapi.ErasureDone })
			harness.WantEqual(t, "secrets in the store", strings.Join(s.StoredSecrets([]string{topic}), " "), "")
		}
		cli(b, "explain deleted").Fails(t, 1, "the store holds nothing of it", "Its unreadable bytes are erased")
		harness.WantText(t, cli(b, "explain duplicate").Succeeds(t), "Its unreadable bytes are erased")
		b.Stop()

		b = s.Start() // with nothing in its cache
		harness.WantEqual(t, "records beside them", len(b.Read(harness.BallastTopic, ballast)), ballast)
		for _, topic := range []string{"duplicate", "refused", "trimmed-within-a-batch"} {
			harness.WantEqual(t, "the rest of "+topic, b.Ebb("consume", topic).Succeeds(t), "kept\n")
		}
		harness.WantText(t, cli(b, "check --deep").Succeeds(t), "no unreadable bytes")
		b.Stop()
	})
}

func TestStatusAndCheckTellWhenNoBrokerMerges(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b := s.Start("--jobs=retention,cleaner,sweeper,delivery")
	b.LoseSecrets()
	awaitWholeCycle(b, "retention")
	harness.WantText(t, statusCommand(b).Succeeds(t), "keeping up", "NEXT ERASURE DEADLINE")

	const hour = "3600000"
	execSQL(s, `UPDATE objects SET reclaim_at = reclaim_at - 13 * `+hour)
	harness.WantEqual(t, "the verdict", printedJSON[adminapi.Status](t, statusCommand(b)).Verdict.Summary, "Housekeeping is behind")

	execSQL(s, `UPDATE objects SET erase_by = erase_by - 25 * `+hour)
	status, _ := statusCommand(b).Run(t, 1)
	harness.WantText(t, status, "Erasure is overdue")
	b.AwaitMetric("ebb_erasure_overdue_seconds", 3000)
	findings, _ := cli(b, "check --deep").Run(t, 1)
	harness.WantText(t, findings, "unerased", "duplicate")
	b.Stop()
}
