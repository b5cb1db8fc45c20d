package compat

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// wantServedCodec checks the batches of the records that are labelled with codec.
func wantServedCodec(t *testing.T, records []*kgo.Record, codec string) {
	t.Helper()
	for _, record := range records {
		if got := harness.Codecs[record.Attrs.CompressionType()].Name; strings.HasPrefix(string(record.Value), codec+"-") && got != codec {
			t.Errorf("offset %d of partition %d is served with the codec %s, want %s", record.Offset, record.Partition, got, codec)
		}
	}
}

func TestCompatEachCodecIsWrittenIdempotentlyAndRead(t *testing.T) {
	withEachForeignClient(t, func(t *testing.T, c foreignClient) {
		b, log := harness.EmbeddedStack(t).Start(), expectedLog{}
		app := c.on(t, b, 3)
		var want []string
		for _, codec := range c.codecs {
			producer, records := app.producer(codec), spreadRecords(codec, 3)
			producer.send(records...)
			producer.finish()
			want = append(want, log.add(records...)...)
		}
		stored := b.Read("orders", len(want))
		for _, codec := range c.codecs {
			wantServedCodec(t, stored, codec)
		}
		harness.WantEqual(t, "a record has no producer id", slices.ContainsFunc(stored, func(r *kgo.Record) bool { return r.ProducerID < 0 }), false)
		app.wantToRead(want)
		b.Stop()
	})
}

func TestCompatAGroupResumesFromItsCommittedOffsets(t *testing.T) {
	withEachForeignClient(t, func(t *testing.T, c foreignClient) {
		b, log := harness.SharedStack(t).Start(), expectedLog{}
		app := c.on(t, b, 3)
		producer := app.producer("none")
		for _, round := range []string{"a", "b"} {
			records := spreadRecords(round, 3)
			producer.send(records...)
			app.wantToRead(log.add(records...))
		}
		producer.finish()
		b.Stop()
	})
}

func TestCompatAGroupReadsOnFromAnOffsetWithAnotherClustersLeaderEpoch(t *testing.T) {
	withEachForeignClient(t, func(t *testing.T, c foreignClient) {
		b, log := harness.SharedStack(t).Start(), expectedLog{}
		app := c.on(t, b, 3)
		producer, records := app.producer("none"), spreadRecords("a", 3)
		producer.send(records...)
		producer.finish()
		harness.CommitOffset(b, "orders", "orders", kadm.Offset{At: 0, LeaderEpoch: 7})
		app.wantToRead(log.add(records...))
		b.Stop()
	})
}

func TestCompatSCRAMOverTLS(t *testing.T) {
	withEachForeignClient(t, func(t *testing.T, c foreignClient) {
		b := harness.EmbeddedStack(t).StartSecured()
		b.AddUser("root", "admin")
		b.AddUser("app", "client")
		admin := kadm.NewClient(b.ClientAs("PLAIN", "root", harness.PasswordOf("root")))
		for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
			createWithSettings(t, admin, mechanism, 1)
			app := c.forTopic(t, b.Broker, mechanism, admin)
			app.command = app.command.WithEnv(
				"COMPAT_CA="+b.CertFile, "COMPAT_MECHANISM="+mechanism, "COMPAT_USER=app", "COMPAT_PASSWORD="+harness.PasswordOf("app"))
			producer := app.producer("none")
			producer.send("0 hello")
			producer.finish()
			app.wantToRead([]string{"0 0 hello"})
		}
		b.StopAndWantNoSecret()
	})
}

func TestCompatADeduplicatedTopicIsReadToItsEnd(t *testing.T) {
	withEachForeignClient(t, func(t *testing.T, c foreignClient) {
		b, log := harness.EmbeddedStack(t).Start(), expectedLog{}
		app := c.on(t, b, 1, "dedupe.enable=true")
		var want []string
		for _, codec := range c.codecs {
			records := func(ids ...string) []string {
				for i := range ids {
					ids[i] += "." + codec
				}
				return recordsWithIDs(codec, ids...)
			}
			producer := app.producer(codec)
			producer.send(records("a", "b")...)
			producer.send(records("a", "c", "b", "d", "d")...) // loses its first, a middle and its last record
			producer.send(records("c")...)
			producer.send(records("e")...)
			producer.send(records("a", "e")...)
			producer.send(records("d", "b")...)
			producer.finish()
			want = append(want, log.add(records("a", "b", "c", "d", "e")...)...)
		}
		stored := b.Read("orders", len(want))
		for _, codec := range c.codecs {
			wantServedCodec(t, stored, codec)
		}
		app.wantToRead(want)
		b.Stop()
	})
}

func TestCompatADelayedRecordArrivesWhenDue(t *testing.T) {
	withEachForeignClient(t, func(t *testing.T, c foreignClient) {
		b, log := harness.EmbeddedStack(t).Start(), expectedLog{}
		app := c.on(t, b, 1, "delay.enable=true")
		producer, consumer := app.producer("gzip"), app.start("consume")
		// With both running, only the delay can make a record late.
		producer.send("0 first")
		consumer.next(1)

		sent, late := time.Now(), "0 late"+foreignPadding
		producer.send(late+" x-delay=2000 kept=yes", "0 never x-delay=3600000", "0 prompt")
		consumer.next(2)
		if waited := time.Since(sent); waited < 2*time.Second {
			t.Errorf("a record with a delay of 2s arrived after %v", waited)
		}
		app.awaitNoLag(consumer)
		wantByPartition(t, consumer.finish(), log.add("0 first", "0 prompt", late+" kept=yes"))
		producer.finish()
		b.Stop()
	})
}

func TestCompatARefusedRecordIsReportedAndTheProducerGoesOn(t *testing.T) {
	withEachForeignClient(t, func(t *testing.T, c foreignClient) {
		b := harness.EmbeddedStack(t).Start()
		app := c.on(t, b, 1, "dedupe.enable=true", "dedupe.require.id=true")
		producer, good := app.producer("none"), recordsWithIDs("good", "a", "b", "c")
		producer.send(good[0])
		producer.submit("0 nameless")
		harness.WantText(t, producer.next(1)[0], "error ", c.lacksID)
		producer.send(good[1])
		producer.submit(good[2], "0 nameless")
		for _, outcome := range producer.next(2) {
			harness.WantText(t, outcome, "error ", c.lacksID)
		}
		producer.send(good[2])
		producer.finish()
		app.wantToRead(expectedLog{}.add(good...))
		b.Stop()
	})
}

func TestCompatNothingIsLostAcrossAStopAndACrash(t *testing.T) {
	withEachForeignClient(t, func(t *testing.T, c foreignClient) {
		const partitions = 12 // so that each listed broker leads some
		s, log := harness.SharedStack(t), expectedLog{}
		store := s.ProxyStore()
		b := s.Start()
		app := c.on(t, b, partitions)
		producer, consumer := app.producer("gzip"), app.start("consume")
		var want []string
		sendAround := func(label string, event func()) {
			records := spreadRecords(label, partitions)
			producer.submit(records...)
			event()
			producer.wantAcknowledged(len(records))
			want = append(want, log.add(records...)...)
			app.awaitNoLag(consumer)
		}
		restart := func() { b = s.Start("--listen", b.Kafka) }

		sendAround("before", func() {})
		b.Stop()
		sendAround("stopped", restart)
		uploaded := store.HoldReplies(s.IsUpload)
		sendAround("crashed", func() {
			harness.Await(t, "an upload", uploaded)
			b.Kill()
			store.Resume()
			restart()
		})
		sendAround("after", func() {})

		producer.finish()
		wantByPartition(t, consumer.finish(), want)
		b.Stop()
	})
}

func TestCompatJavaAdminClient(t *testing.T) {
	onlyInCompat(t)
	const want = `brokers: 1
created with retention.ms: 3600000
created again: TopicExistsException
partitions: 4
replicas: 3
topics: [orders]
ACLs: []
an unknown policy: InvalidConfigurationException
segment.ms: 60000 DYNAMIC_TOPIC_CONFIG
retention.ms: 604800000 DEFAULT_CONFIG
retention.bytes: 1000000 DYNAMIC_DEFAULT_BROKER_CONFIG
log.retention.bytes: 1000000
latest: 10
at 2500 ms: 3
newest: 9
group: Stable
member's partitions: 4
group deleted in use: GroupNotEmptyException
groups: [orders]
committed: 10
committed after a reset: 4
committed after a delete: none
low watermark: 5
earliest: 5
share of the log's size left: 0.5
groups after a delete: []
topic after a delete: UnknownTopicOrPartitionException
`
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		if got := withVerb(javaClient.forTopic(t, b, "orders", nil).command, "administer").Succeeds(t); got != want {
			t.Errorf("the AdminClient saw:\n%s\nwant:\n%s", got, want)
		}
		b.Stop()
	})
}
