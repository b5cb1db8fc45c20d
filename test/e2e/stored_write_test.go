package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

var newDataSet = flag.String("dataset", "", "write a data set of this name to testdata/stored")

func TestWriteADataSet(t *testing.T) {
	if *newDataSet == "" {
		t.Skip("run by make dataset")
	}
	final := filepath.Join(storedSets, *newDataSet)
	if _, err := os.Stat(final); err == nil {
		t.Fatalf("%s exists, and stands for what users have stored: choose another name", final)
	}
	draft := t.TempDir()
	t.Cleanup(func() { // after the subtests
		if !t.Failed() {
			harness.Must(t, os.CopyFS(final, os.DirFS(draft)))
		}
	})
	save := func(name string, fill func(*testing.T) (s *harness.Stack, contents []string)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, contents := fill(t)
			makeTimeless(s)
			dir := filepath.Join(draft, name)
			saveDataSet(s, dir)
			if contents != nil {
				harness.Must(t, os.WriteFile(filepath.Join(dir, "contents.txt"), []byte(strings.Join(contents, "\n")+"\n"), 0o644))
			}
		})
	}
	write := func(name string, fill func(*testing.T) *harness.Stack) {
		save(name, func(t *testing.T) (*harness.Stack, []string) {
			s := fill(t)
			makeTimeless(s) // as the contents have times
			b := s.Start(append(noExpiryFlags(), "--jobs=none")...)
			defer b.Stop()
			return s, clusterContents(b)
		})
	}
	save("postgres"+mixedSuffix, func(t *testing.T) (*harness.Stack, []string) {
		s := harness.SharedStack(t)
		return s, fillMixed(s)
	})
	write("sqlite", func(t *testing.T) *harness.Stack {
		s := harness.EmbeddedStack(t)
		fillDataSet(s, func() {})
		return s
	})
	write("postgres", func(t *testing.T) *harness.Stack {
		s, pair := replicatedStack(t)
		fillDataSet(s, func() {
			pair.AwaitStandby()
			pair.FailOver()
			s.Start(append(noExpiryFlags(), "--jobs=none")...).Stop("a new leader epoch begins")
		})
		return s
	})
	for engine, create := range storedEngines() {
		write(engine+upgradedSuffix, func(t *testing.T) *harness.Stack {
			s := create(t)
			fillUpgraded(s, engine)
			return s
		})
		save(engine+librarySuffix, func(t *testing.T) (*harness.Stack, []string) {
			s := create(t)
			fillLibrary(s)
			return s, nil
		})
	}
}

// makeTimeless lets a data set be read on any date. What waits gets a century more, which no
// setting can give it, and what is due is so for a reader whose clock is behind too.
func makeTimeless(s *harness.Stack) {
	var script strings.Builder
	for _, column := range []string{
		"undo_holds.ends_at", "undo_trims.ends_at", "undo_trims.erase_by", "undo_topics.ends_at", "undo_topics.erase_by",
		"objects.erase_at", "objects.erase_by", "purges.erase_by", "releases.erase_by", "backfill.erase_by",
		"transactions.started_at", "logs.unreadable_at", // from which a timeout and a merge's deadline count
	} {
		table, column, _ := strings.Cut(column, ".")
		fmt.Fprintf(&script, "UPDATE %s SET %[2]s = %[2]s + 3153600000000 WHERE %[2]s BETWEEN 1 AND 3153600000000;\n", table, column)
	}
	execSQL(s, script.String()+`
		UPDATE counters SET value = value + 3153600000000 WHERE name = 'erase_by' AND value < 3153600000000;
		UPDATE objects SET delete_after = 1 WHERE delete_after IS NOT NULL;
		UPDATE objects SET delete_again_at = 1 WHERE delete_again_at IS NOT NULL;
		UPDATE objects SET leased_until = 1 WHERE leased_until > 0;
		UPDATE releases SET held_until = 1 WHERE held_until > 0;
		UPDATE brokers SET expires_at = 1;
		UPDATE compactions SET due_at = 1, failed_at = 1, leased_until = 1 WHERE failure <> ''`)

	db := s.OpenRawDB()
	defer db.Close()
	var (
		name   string
		state  []byte
		states = map[string][]byte{}
		date   = regexp.MustCompile(`"\d{4}-\d\d-\d\dT`)
	)
	harness.Must(s.T, db.Once(s.T.Context(), sqldb.Read, func(tx *sqldb.Tx) {
		tx.Queue(`SELECT name, state FROM singletons`).Into(&name, &state).Each(func() { states[name] = date.ReplaceAll(state, []byte(`"2000-01-01T`)) })
	}))
	for name, state := range states {
		db.Exec(`UPDATE singletons SET state = $2 WHERE name = $1`, name, state)
	}
}

func fillDataSet(s *harness.Stack, failOver func()) {
	t := s.T
	storeMergedObjects(s)
	runSingleton(s, "")
	b := s.Start(noExpiryFlags()...)
	runClientCommand(b, "config", "set", "--cluster", "retention.ms=-1", "num.partitions=2")
	runClientCommand(b, "config", "set", "--prefix", "acme.", "retention.bytes=1GiB", "retention.ms="+century)
	for name, role := range storedUsers() {
		runClientCommand(b, "user", "set", name, "--role", role, "--password-file", passwordFile(s, name))
	}
	writeEachCodec(b)
	b.CreateTopicWith("acme.stamped", 1, "message.timestamp.type=LogAppendTime", "segment.bytes=1048576")
	b.Write("acme.stamped", "stamped by the broker")

	b.CreateTopic("trimmed", 1)
	b.Write("trimmed", "0, deleted")
	sendTogether(b, newBatcher(b, "trimmed"), harness.RecordWithHeaders("1, below the start in a live batch"), harness.RecordWithHeaders("2"))
	b.Write("trimmed", "3")
	objects := len(s.DataKeys())
	trimTo(b, "trimmed", 2)
	testenv.Eventually(t, "the trimmed object to go", func() bool { return len(s.DataKeys()) == objects-1 })
	awaitWholeCycle(b, "cleaner")
	b.Stop()

	storeUnfinishedRewrites(s)

	// This begins a leader epoch, and pauses jobs, so that work stays queued for them.
	restoreCommand(s).Succeeds(t)
	failOver()
	b = s.Start(append(noExpiryFlags(), "--jobs=none")...)
	b.Write("trimmed", "4, in a later epoch")
	b.CreateTopic("unpurged", 1)
	b.Write("unpurged", "0, still to be purged", "1")
	trimTo(b, "unpurged", 1)
	b.CreateTopicWith("deleted", 1, "dedupe.enable=true")
	writeIDs(b, "deleted", "a")
	b.DeleteTopic("deleted")

	b.CreateTopic("idempotent", 1)
	producer, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(harness.Context(t), b.Client())
	harness.Must(t, err)
	harness.Must(t, kerr.ErrorForCode(producer.ErrorCode))
	for sequence := int32(0); sequence < 6; sequence += 2 {
		_, err := sendPair(b, producer.ProducerID, sequence)
		harness.Must(t, err)
	}

	for topic, retention := range map[string]string{"ids.forever": "0", "ids.expiring": century} {
		b.CreateTopicWith(topic, 1, "dedupe.enable=true", "dedupe.retention="+retention)
		writeIDs(b, topic, "a")
		sendTogether(b, newBatcher(b, topic), harness.RecordWithID(topic, "b"), harness.RecordWithID(topic, "a"), harness.RecordWithID(topic, "c"))
	}

	b.CreateTopicWith("delayed", 1, "delay.enable=true")
	var records []*kgo.Record
	for _, key := range []string{"first", "cancelled", "second"} {
		record := harness.RecordWithHeaders("waited as "+key, "x-delay", fmt.Sprint((365 * 24 * time.Hour).Milliseconds()), "kept", "yes")
		record.Key = []byte(key)
		records = append(records, record)
	}
	sendTogether(b, newBatcher(b, "delayed"), append(records, harness.RecordWithHeaders("not delayed"))...)
	runClientCommand(b, "delayed", "cancel", "delayed", "--key=cancelled")

	fillGroups(b)
	fillConsumerGroup(b)
	fillMixedGroup(b)
	fillEarlyOffset(b)
	fillEndedTransactions(b, "unmerged")
	fillOpenTransaction(b)
	fillUndo(b)
	fillAccess(b)
	runClientCommand(b, "config", "set", "--topic=unpurged", "retention.erase.ms=12h") // which the merger has yet to apply
	b.Stop()
	storeHedgedUpload(s)
}

// storeMergedObjects leaves extents that were joined, stamped, cut and freed of a duplicate, and
// delayed records that have moved before and after their delivery. One log is compacted, and one has transactions.
func storeMergedObjects(s *harness.Stack) {
	b := s.Start(append(noExpiryFlags(), "--merge-delay=1ms")...)
	runClientCommand(b, "jobs", "pause", "merger")
	b.CreateTopicWith("merged", 1, "retention.ms=-1", "retention.erase.ms=1000", "dedupe.enable=true", "delay.enable=true", "message.timestamp.type=LogAppendTime")
	batcher := newBatcher(b, "merged")
	sendTogether(b, batcher, harness.RecordWithHeaders("0, erased"), harness.RecordWithID("merged", "a"), harness.RecordWithID("merged", "a"),
		harness.RecordWithHeaders("waits", "x-delay", fmt.Sprint((365*24*time.Hour).Milliseconds())))
	b.Write("merged", "2")
	sendTogether(b, batcher, harness.RecordWithHeaders("3, delivered", "x-delay", "1"))
	b.Read("merged", 4)
	b.Write("merged", "4", "5")
	trimTo(b, "merged", 1)
	b.CreateTopicWith("table", 1, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0", "delete.retention.ms="+fmt.Sprint(meta.Never), "retention.erase.ms=1000")
	b.CreateTopicWith("orders", 1, "retention.ms=-1", "retention.erase.ms=1000")
	fillEndedTransactions(b, "merged")
	sources := s.DataKeys()
	writeKeys(b, "a=1 b=1 gone=1 c=1 a=2 gone=- d=1")
	b.AwaitMetric(removedRecords, 2)
	runClientCommand(b, "jobs", "resume", "merger")
	testenv.Eventually(s.T, "the sources to go", func() bool {
		status := harness.AnswerTo[adminapi.Status](b, "/v1/status")
		return noneStored(s, sources) && status.Merging.NextDeadline.IsZero()
	})
	b.Stop()
}

func passwordFile(s *harness.Stack, user string) string {
	path := filepath.Join(s.T.TempDir(), "password")
	harness.Must(s.T, os.WriteFile(path, []byte(storedPassword(user)), 0o600))
	return path
}

// writeEachCodec writes an object for each codec, with a batch for each of two partitions.
func writeEachCodec(b *harness.Broker) {
	b.CreateTopic("codecs", 2)
	for i, codec := range []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	} {
		at := time.UnixMilli(1_700_000_000_000 + int64(i)*1000)
		long := []byte(strings.Repeat(fmt.Sprint("ebb ", i), 40)) // or the client would not compress
		sendTogether(b,
			b.Client(kgo.DefaultProduceTopic("codecs"), kgo.ManualFlushing(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codec)),
			&kgo.Record{Timestamp: at, Key: []byte("\x00\xff"), Value: long, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("é")}, {Key: "null"}}},
			&kgo.Record{Timestamp: at.Add(time.Millisecond), Key: []byte("tombstone")},
			&kgo.Record{Timestamp: at, Partition: 1, Key: []byte{}, Value: long},
		)
	}
}

func trimTo(b *harness.Broker, topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	trimmed, err := b.Admin().DeleteRecords(harness.Context(b.T), offsets)
	harness.Must(b.T, err)
	harness.Must(b.T, trimmed.Error())
}

// fillGroups leaves a group without members, and one whose member never said goodbye.
func fillGroups(b *harness.Broker) {
	for i, group := range []string{"idle", "busy"} {
		var offsets kadm.Offsets
		offsets.Add(kadm.Offset{Topic: "codecs", At: int64(3 + i), LeaderEpoch: 0, Metadata: "noted by " + group})
		offsets.Add(kadm.Offset{Topic: "trimmed", At: 5, LeaderEpoch: 1})
		harness.Must(b.T, b.Admin().CommitAllOffsets(harness.Context(b.T), group, offsets))
	}
	joinStatically(b, "busy")
}

// joinStatically adds a member of the classic protocol.
func joinStatically(b *harness.Broker, group string) {
	t, client := b.T, b.Client()
	join := kmsg.NewPtrJoinGroupRequest()
	join.Group, join.InstanceID, join.ProtocolType = group, new("static"), "consumer"
	join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = 1_800_000, 60_000
	join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{"codecs"}}).AppendTo(nil)}}
	joined, err := join.RequestWith(harness.Context(t), client)
	harness.Must(t, err)
	harness.Must(t, kerr.ErrorForCode(joined.ErrorCode))

	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "codecs", Partitions: []int32{0, 1}}}}
	sync := kmsg.NewPtrSyncGroupRequest()
	sync.Group, sync.InstanceID, sync.MemberID, sync.Generation = join.Group, join.InstanceID, joined.MemberID, joined.Generation
	sync.GroupAssignment = []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment.AppendTo(nil)}}
	synced, err := sync.RequestWith(harness.Context(t), client)
	harness.Must(t, err)
	harness.Must(t, kerr.ErrorForCode(synced.ErrorCode))
}

// fillConsumerGroup leaves the group "moving" in a rebalance of the consumer protocol: its
// first member has yet to revoke a partition, for which the second waits.
func fillConsumerGroup(b *harness.Broker) {
	const day = 86_400_000
	none := []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	sendConsumerHeartbeat(b, &kmsg.ConsumerGroupHeartbeatRequest{
		MemberID: "first", RebalanceTimeoutMillis: day, Topics: none, SubscribedTopicRegex: new("ids[.].*"),
	})
	sendConsumerHeartbeat(b, &kmsg.ConsumerGroupHeartbeatRequest{
		MemberID: "second", RebalanceTimeoutMillis: day, Topics: none, SubscribedTopicNames: []string{"ids.forever"},
		InstanceID: new("static"), RackID: new("rack"), ServerAssignor: new("uniform"),
	})
	sendConsumerHeartbeat(b, &kmsg.ConsumerGroupHeartbeatRequest{MemberID: "first", MemberEpoch: 2, RebalanceTimeoutMillis: -1})
}

// fillMixedGroup leaves a member of the classic protocol in a group of the consumer protocol.
func fillMixedGroup(b *harness.Broker) {
	sendConsumerHeartbeat(b, &kmsg.ConsumerGroupHeartbeatRequest{
		Group: "mixed", MemberID: "new", RebalanceTimeoutMillis: 60_000, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{}, SubscribedTopicNames: []string{"trimmed"},
	})
	joinStatically(b, "mixed")
}

func sendConsumerHeartbeat(b *harness.Broker, request *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	request.Group = cmp.Or(request.Group, "moving")
	answer, err := request.RequestWith(harness.Context(b.T), b.Client())
	harness.Must(b.T, err)
	harness.Must(b.T, kerr.ErrorForCode(answer.ErrorCode))
	return answer
}

// saveDataSet is the reverse of [loadDataSet].
func saveDataSet(s *harness.Stack, dir string) {
	t := s.T
	if s.Database == "" {
		harness.Must(t, os.CopyFS(filepath.Join(dir, "objects"), os.DirFS(filepath.Join(s.DataDir, "objects"))))
		data, err := os.ReadFile(sqliteFile(s))
		harness.Must(t, err)
		harness.Must(t, os.WriteFile(filepath.Join(dir, "ebb.db"), data, 0o644))
		return
	}

	harness.Must(t, os.MkdirAll(filepath.Join(dir, "objects"), 0o755))
	store := s.OpenStore()
	for object, err := range store.List(t.Context(), "") {
		harness.Must(t, err)
		data, err := store.Get(t.Context(), object.Key, 0, object.Size)
		harness.Must(t, err)
		harness.Must(t, os.WriteFile(filepath.Join(dir, "objects", object.Key), data, 0o644))
	}
	// Settings and psql's commands differ between releases of PostgreSQL.
	dump := pgTool(s, "pg_dump", "--column-inserts", "--no-owner", "--no-privileges", s.Database).Succeeds(t)
	dump = regexp.MustCompile(`(?m)^(--.*|SET .*|\\.*|)\n`).ReplaceAllString(dump, "")
	harness.Must(t, os.WriteFile(filepath.Join(dir, "dump.sql"), []byte(dump), 0o644))
}
