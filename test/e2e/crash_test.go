package e2e

import (
	"slices"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestAcknowledgedRecordsSurviveAKill(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.Write("orders", "one", "two")
		b.Kill()

		b = s.Start()
		b.Write("orders", "three")
		harness.WantEqual(t, "records", asLines(b.Read("orders", 3)), "one\ntwo\nthree\n")
		b.Stop()
	})
}

func TestObjectOfABrokerKilledBeforeItsCommitIsDeleted(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	store := s.ProxyStore()
	b := s.Start("--upload-ttl=4s", "--jobs=none")
	b.Write("orders", "committed")
	live := s.DataKeys()

	uploaded := store.HoldReplies(s.IsUpload)
	producer := b.Ebb("produce", "orders").WithInput("never committed\n").Start(t)
	harness.Await(t, "the upload", uploaded)
	b.Kill()
	producer.Kill()
	store.Resume()
	if keys := s.DataKeys(); len(keys) <= len(live) {
		t.Fatalf("the kill left no orphan beside %q", live)
	}

	b = s.Start()
	testenv.Eventually(t, "the orphan to go", func() bool { return slices.Equal(s.DataKeys(), live) })
	b.AwaitMetric(`ebb_cleaner_objects_total{outcome="orphan"}`, 1)
	harness.WantEqual(t, "records", b.Ebb("consume", "orders").Succeeds(t), "committed\n")
	b.Stop()
}

func TestRowOfABrokerKilledBeforeItsConfirmationGoesLater(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	store, database := s.ProxyStore(), s.PostgresConn()
	b := s.Start()
	b.Write("orders", "one")
	rows := func() int {
		return harness.QueryInt(t, database, "SELECT count(*) FROM objects WHERE state IN ('committed', 'condemned')")
	}

	deleted := store.HoldReplies(isDelete)
	b.DeleteTopic("orders")
	harness.Await(t, "the delete", deleted)
	b.Kill()
	store.Resume()
	if left := s.DataKeys(); len(left) != 0 || rows() != 1 {
		t.Fatalf("the kill left the objects %q and %d rows, want only one row", left, rows())
	}

	// As if the dead broker's lease had run out.
	_, err := database.Exec(t.Context(), "UPDATE objects SET delete_after = delete_after - 60000 WHERE state = 'condemned'")
	harness.Must(t, err)
	b = s.Start()
	testenv.Eventually(t, "the row to go", func() bool { return rows() == 0 })
	harness.WantEqual(t, "failed deletes", b.Metric(`ebb_cleaner_objects_total{outcome="failed"}`), 0)
	harness.WantEqual(t, "failed cycles", b.Metric(`ebb_job_cycles_total{name="cleaner",outcome="error"}`), 0)
	b.Stop()
}
