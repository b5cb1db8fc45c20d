package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/restore"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// pollAcrossCut reads n records, and returns the cut that the consumer noticed on the way.
func pollAcrossCut(t *testing.T, consumer *kgo.Client, n int) (values string, cut kgo.ErrDataLoss) {
	t.Helper()
	var records []*kgo.Record
	for ctx := harness.Context(t); len(records) < n; {
		fetches := consumer.PollFetches(ctx)
		if loss, ok := errors.AsType[*kgo.ErrDataLoss](fetches.Err()); ok {
			cut = *loss
		} else {
			harness.Must(t, fetches.Err())
		}
		records = append(records, fetches.Records()...)
	}
	return strings.Join(strings.Fields(asLines(records)), " "), cut
}

func TestARestoredDatabaseIsRefusedUntilItsLossIsReportedAndClientsThenGoOn(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.Write("orders", "o0", "o1")
		b.Write("brief", "b0", "b1", "b2")
		var producers, consumers stableAddress
		// These would fail, rather than take a new id, if their sequence were refused.
		strict := []kgo.Opt{kgo.DefaultProduceTopic("orders"), kgo.StopProducerOnDataLossDetected()}
		early, late := producers.client(b, strict...), producers.client(b, strict...)
		send := func(producer *kgo.Client, value string) {
			t.Helper()
			harness.Must(t, producer.ProduceSync(harness.Context(t), kgo.StringRecord(value)).FirstErr())
		}
		send(early, "o2")
		restoreCommand(s).Fails(t, 1, "broker", "stop")
		backup, known := backUp(s), s.DataKeys()

		send(early, "lost3")
		send(late, "lost4")
		b.Write("later", "l0")
		since := slices.DeleteFunc(s.DataKeys(), func(key string) bool { return slices.Contains(known, key) })
		b.Ebb("topic", "trim", "brief", "--before=2").Succeeds(t)
		b.AwaitMetric(`ebb_cleaner_objects_total{outcome="deleted"}`, 2)
		consumer := consumers.client(b, kgo.ConsumeTopics("orders"))
		values, _ := pollAcrossCut(t, consumer, 5)
		harness.WantEqual(t, "before", values, "o0 o1 o2 lost3 lost4")
		producers.to.Store(nil)
		consumers.to.Store(nil)
		b.Stop()
		s.Start().Stop() // a start moves the marker, as a minute would

		loadBackup(s, backup)
		stored := s.Keys()
		report := restoreReport(s, "--dry-run")
		harness.WantEqual(t, "lost", report.Missing.Lost, restore.Lost{Records: 2})
		harness.WantEqual(t, "unknown objects", report.Unknown.Objects, 3)
		s.ServeCommand().Fails(t, 1, "behind the store", "ebb restore")
		stdout, stderr := restoreCommand(s).Run(t, 0)
		harness.WantText(t, strings.Join(strings.Fields(stdout), " "), "is behind its object store",
			"gives up 2 records", "brief 0 0 2 3 2 0 0", "Unknown: 3 objects", "later 0 1 1", "(not in the database) orders 0 2 2")
		harness.WantText(t, stderr, "leader epoch 1", "jobs resume cleaner")
		harness.WantEqual(t, "keys", strings.Join(s.Keys(), " "), strings.Join(stored, " "))

		b = s.Start()
		harness.WantEqual(t, "paused jobs", strings.Count(auditCommand(b, "jobs", "list").Succeeds(t), "the database was restored"), 5)
		harness.WantEqual(t, "brief", b.Ebb("consume", "brief").Succeeds(t), "b2\n")
		producers.to.Store(b)
		send(early, "n3")
		send(late, "n4")
		send(early, "n5")
		consumers.to.Store(b) // only now that its offset is in the log again
		values, cut := pollAcrossCut(t, consumer, 3)
		harness.WantEqual(t, "after", values, "n3 n4 n5")
		harness.WantEqual(t, "cut", [2]int64{cut.ConsumedTo, cut.ResetTo}, [2]int64{5, 3})

		for _, job := range []string{"retention", "cleaner", "sweeper"} {
			auditCommand(b, "jobs", "resume", job).Succeeds(t)
		}
		b.AwaitMetric(`ebb_cleaner_objects_total{outcome="deleted"}`, 2) // the rows of the missing objects
		stdout, stderr = auditCommand(b, "check", "--deep").Run(t, 1)
		harness.WantText(t, stderr, "3 findings: 3 unknown\n")
		harness.WantText(t, stdout, since...)
		consumers.to.Store(nil)
		b.Stop()

		// The same backup again: the consumer has read under an epoch that it never had.
		loadBackup(s, backup)
		report = restoreReport(s)
		harness.WantEqual(t, "epoch", report.LeaderEpoch, 2)
		harness.WantEqual(t, "unknown objects", report.Unknown.Objects, 6)
		b = s.Start()
		b.Write("orders", "m3", "m4", "m5", "m6")
		consumers.to.Store(b)
		values, cut = pollAcrossCut(t, consumer, 4)
		harness.WantEqual(t, "after the second", values, "m3 m4 m5 m6")
		harness.WantEqual(t, "cut", [2]int64{cut.ConsumedTo, cut.ResetTo}, [2]int64{6, 3})
		b.Stop()
	})
}

func TestWhatWasWrittenSinceAPlainCopyIsDeletedOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	s := harness.EmbeddedStack(t)
	b := s.Start()
	b.Write("orders", "kept")
	b.Stop()
	backup, known := filepath.Join(t.TempDir(), "ebb.db"), s.Keys()
	data, err := os.ReadFile(sqliteFile(s))
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(backup, data, 0o600))

	b = s.Start()
	b.Write("orders", "one", "two", "three")
	follower := b.Ebb("consume", "orders", "--follow").Start(t)
	testenv.Eventually(t, "the follower to read", func() bool { return strings.HasSuffix(follower.Stdout.String(), "three\n") })
	b.Stop()
	for _, key := range s.Keys() {
		old := time.Now().Add(-48 * time.Hour)
		harness.Must(t, os.Chtimes(filepath.Join(s.DataDir, "objects", key), old, old))
	}
	loadBackup(s, backup)
	restoreCommand(s).Succeeds(t)

	b = s.Start("--listen", b.Kafka)
	known = append(known, writeForKey(b, "orders", "new")) // it must not take the id of an unknown object
	slices.Sort(known)
	testenv.Eventually(t, "the follower to go on", func() bool { return strings.HasSuffix(follower.Stdout.String(), "three\nnew\n") })
	follower.Signal(syscall.SIGTERM)
	follower.WantExit(0)
	harness.WantText(t, follower.Stderr.String(), "Partition 0 was cut back")

	auditCommand(b, "jobs", "resume", "cleaner").Succeeds(t)
	stdout, _ := auditCommand(b, "check", "--delete-unknown").Run(t, 1)
	harness.WantText(t, stdout, "Queued 3 unknown objects")
	testenv.Eventually(t, "the unknown objects to go", func() bool { return slices.Equal(s.Keys(), known) })
	auditCommand(b, "check", "--deep").Succeeds(t)
	b.Stop()
}

func TestALostObjectFailsConsumeAndCostsIntactRecordsOnlyWithConsent(t *testing.T) {
	t.Parallel()
	s := harness.EmbeddedStack(t)
	b := s.Start()
	b.Write("orders", "zero")
	lost := writeForKey(b, "orders", "one")
	b.Write("orders", "two")
	b.Stop()
	harness.Must(t, os.Remove(filepath.Join(s.DataDir, "objects", lost)))

	restoreCommand(s).WithEnv("EBB_DISCARD_INTACT=true").Fails(t, 1, "nothing was changed", "1 intact record", "--discard-intact")
	b = s.Start()
	for _, flags := range [][]string{nil, {"--follow"}, {"--group=readers"}} {
		stdout, stderr := b.Ebb(append([]string{"consume", "orders"}, flags...)...).Run(t, 1)
		harness.WantEqual(t, "records", stdout, "zero\n")
		harness.WantText(t, stderr, "partition 0", "offset 1 are missing or damaged", " check")
	}
	b.Signal(syscall.SIGTERM)
	b.WantExit(0)

	restoreCommand(s, "--discard-intact").OnTerminal(t).Asks("give up 1 intact record").Type("n\n").Ends(1, "nothing was changed")
	harness.WantEqual(t, "lost", restoreReport(s, "--discard-intact").Missing.Lost, restore.Lost{Records: 1, Intact: 1})
	harness.WantEqual(t, "records", s.Start().Ebb("consume", "orders").Succeeds(t), "two\n")
}

func TestRestoreRefusesStoresThatAreNotTheClusters(t *testing.T) {
	t.Parallel()
	s, other := harness.EmbeddedStack(t), harness.EmbeddedStack(t)
	restoreCommand(s).Fails(t, 1, "ebb.db", "Put the backup there first")
	s.Start().Stop()
	other.Start().Stop()
	objects := "file://" + filepath.Join(other.DataDir, "objects")
	restoreCommand(s, "--object-store", objects).Fails(t, 1, "belongs to cluster")
	restoreCommand(s, "--object-store", "file://"+t.TempDir()).Fails(t, 1, "no marker object")
	restoreCommand(s, "--object-store", "bucket").Fails(t, 2, "--object-store", "s3://bucket/prefix")
	restoreCommand(s, "--control-plane", "mysql://x").Fails(t, 2, "--control-plane", "postgres://")
	restoreCommand(s, "--control-plane", testenv.Postgres(t), "--object-store", objects).Fails(t, 1, "load the backup")
	s.Start().Stop()
	other.Start().Stop()
}
