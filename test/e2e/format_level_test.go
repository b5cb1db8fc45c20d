package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// release1Watch is how long a broker watches a marker of release 1 before it changes the store.
const release1Watch = 90 * time.Second

func succeedsAfterTheWatch(t *testing.T, c harness.Command) {
	t.Helper()
	p := c.Start(t)
	testenv.EventuallyAfter(t, release1Watch, "ebb "+c.Args[0], func() bool { return !p.Running() })
	p.WantExit(0)
}

func TestAClusterOfRelease1RollsBothWaysUntilItIsUpgraded(t *testing.T) {
	program := harness.Release1(t)
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := startRelease(s, program)
		secrets := b.LoseSecrets()
		b.CreateTopic("numbers", 1)
		var address stableAddress
		read, finish := countThrough(t,
			address.client(b, kgo.DefaultProduceTopic("numbers"), kgo.StopProducerOnDataLossDetected()), address.client(b, kgo.ConsumeTopics("numbers")))
		rollTo := func(serve harness.Command, warnings ...string) {
			b.Stop(warnings...)
			b = s.StartAs(serve)
			address.to.Store(b)
			goal := read.Load() + 10
			testenv.Eventually(t, "records to flow", func() bool { return read.Load() >= goal })
		}
		old, current := s.ServeCommand(), s.ServeCommand(mergeAtOnce)
		old.Program = program

		rollTo(current)
		harness.WantText(t, statusCommand(b).Succeeds(t), "The format level is 1", "merging, erasure deadlines")
		b.ConfigCommand("set --cluster retention.erase.ms=1000").Fails(t, 1, "ebb upgrade")
		b.Ebb("topic", "create", "table", "--set=cleanup.policy=compact").Fails(t, 1, "cleanup.policy=compact", "ebb upgrade")
		cli(b, "acl allow shop read --topic numbers").Fails(t, 1, "ebb upgrade")
		_, _, err := newTransactor(b, "early").ProducerID(harness.Context(t))
		harness.WantText(t, fmt.Sprint(err), "TRANSACTIONAL_ID_AUTHORIZATION_FAILED")
		harness.WantText(t, cli(b, "upgrade --dry-run").Succeeds(t), "can be raised from 1 to 2")
		rollTo(old, "refused a transactional producer")
		cli(b, "check --deep").Succeeds(t)
		rollTo(current)
		finish()
		harness.WantEqual(t, "the marker's format", s.ReadMarker().Format, 1)
		backup, sources := backUp(s), s.DataKeys()

		succeedsAfterTheWatch(t, cli(b, "upgrade"))
		harness.WantEqual(t, "the marker's format", s.ReadMarker().Format, 2)
		harness.WantText(t, cli(b, "upgrade").Succeeds(t), "at format level 2 already")
		b.RunConfig("set --cluster retention.erase.ms=1000")
		testenv.Eventually(t, "what died under release 1 to be erased", func() bool { return len(s.StoredSecrets(secrets)) == 0 })
		testenv.Eventually(t, "its objects to be merged", func() bool { return len(s.DataKeys()) < len(sources)/2 })
		b.Stop()

		old.Fails(t, 1, "upgrade Ebb")
		loadBackup(s, backup)
		oldRestore := restoreCommand(s)
		oldRestore.Program = program
		oldRestore.Fails(t, 1, "format")
		restoreCommand(s).Succeeds(t)
		b = s.Start()
		harness.WantEqual(t, "the level of the backup", b.Metric("ebb_format_level"), 2)
		for i, record := range b.Read("numbers", int(read.Load())) {
			harness.WantEqual(t, "a record of the backup", string(record.Value), fmt.Sprint(i))
		}
		cli(b, "check --deep").Succeeds(t)
		b.Stop()
	})
}

func TestABrokerOfRelease1HoldsUpAnUpgradeOrIsFencedByIt(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	old := startRelease(s, harness.Release1(t))
	old.Write("orders", "one")
	current := s.Start()
	cli(current, "upgrade").Fails(t, 1, "older release", "stop or upgrade the brokers")
	cli(current, "upgrade --dry-run").Fails(t, 1, "older release")

	old.Signal(syscall.SIGSTOP)
	testenv.Eventually(t, "its lease to end", func() bool { return newDirectClient(current).members() == 1 })
	succeedsAfterTheWatch(t, cli(current, "upgrade"))
	old.Signal(syscall.SIGCONT)

	direct := newDirectClient(old)
	if direct.fetch("orders") == nil {
		t.Error("release 1 has served a fetch")
	}
	if direct.produce("orders", 1, "two") == nil {
		t.Error("release 1 has taken a record")
	}
	old.JobsCommand("pause", "cleaner").Fails(t, 1)
	old.ConfigCommand("set --topic orders retention.ms=1").Fails(t, 1)
	testenv.Eventually(t, "it to say why", func() bool { return strings.Contains(old.Stderr.String(), "format level 2") })
	awaitReadiness(old, false)
	harness.WantEqual(t, "brokers", newDirectClient(current).members(), 1)
	harness.WantEqual(t, "the marker's format", s.ReadMarker().Format, 2)
	harness.WantEqual(t, "records", current.Ebb("consume", "orders").Succeeds(t), "one\n")
}
