package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/internal/testenv/released"
)

// storedSets has a directory for each version of the stored formats, with a cluster
// on each engine as that version left it.
const storedSets = "../testdata/stored"

const century = "36500d"

// ageless is the flags under which nothing in a data set expires.
func ageless() []string {
	return []string{"--producer-expiry=" + century, "--offsets-expiry=" + century}
}

func storedEngines() map[string]func(testing.TB) *stack {
	return map[string]func(testing.TB) *stack{"sqlite": embeddedStack, "postgres": sharedStack}
}

func storedUsers() map[string]string { return map[string]string{"ops": "admin", "shop": "client"} }

func storedPassword(user string) string { return "the password of " + user }

func TestEachStoredDataSetIsReadWhole(t *testing.T) {
	t.Parallel()
	sets, err := os.ReadDir(storedSets)
	must(t, err)
	if len(sets) == 0 {
		t.Fatalf("%s is empty", storedSets)
	}
	for _, set := range sets {
		for engine, create := range storedEngines() {
			t.Run(set.Name()+"/"+engine, func(t *testing.T) {
				t.Parallel()
				dir := filepath.Join(storedSets, set.Name(), engine)
				defer func() {
					if t.Failed() {
						t.Logf("This is a break of the stored formats: users have data like that in %s. Change the code, not the data set.", dir)
					}
				}()
				s := create(t)
				s.loadDataSet(dir)
				// With no job at work, it makes no difference that the delays have run out.
				b := s.start(append(ageless(), "--jobs=none")...)
				wantSchemaOfANewCluster(s, create(t))
				b.wantContents(filepath.Join(dir, "contents.txt"))
				b.operate("check", "--deep")
				b.wantProducerAndMemberToGoOn()
				b.operate("delayed", "reschedule", "delayed", "--all", "--to=now")
				waiting := b.waitingRecords("delayed", "")
				wantEqual(t, "delayed records found by key", len(b.waitingRecords("delayed", "?key=second")), 1)
				b.stop()

				b = s.start(ageless()...)
				b.wantJobsToGoOn(waiting)
				b.stop()
				s.wantLogins()
			})
		}
	}
}

func (s *stack) loadDataSet(dir string) {
	s.marker = "ebb-cluster.json"
	if s.database == "" {
		must(s.t, os.CopyFS(s.dataDir, os.DirFS(dir)))
		return
	}
	dump, err := os.ReadFile(filepath.Join(dir, "dump.sql"))
	must(s.t, err)
	s.execSQL(string(dump))
	objects, err := os.ReadDir(filepath.Join(dir, "objects"))
	must(s.t, err)
	store := s.storeToDamage()
	for _, object := range objects {
		data, err := os.ReadFile(filepath.Join(dir, "objects", object.Name()))
		must(s.t, err)
		must(s.t, store.Put(s.t.Context(), object.Name(), data))
	}
}

// operate runs a client command of either port, which must succeed.
func (b *broker) operate(args ...string) {
	b.t.Helper()
	p := b.ebb(args...).withEnv("EBB_ADMIN=" + b.http).start(b.t)
	await(b.t, "ebb "+args[0], p.exited)
	if !p.cmd.ProcessState.Success() {
		b.t.Fatalf("ebb %q: %v\n%s", args, p.cmd.ProcessState, p.stdout.String())
	}
}

// wantSchemaOfANewCluster finds an edit of a released migration, which only new
// clusters would get.
func wantSchemaOfANewCluster(migrated, fresh *stack) {
	fresh.start().stop()
	if gone, added := released.Diff(migrated.schema(), fresh.schema()); gone+added != "" {
		migrated.t.Fatalf("the data set (-) does not migrate to the schema of a new cluster (+), so a released migration was edited:\n%s%s", gone, added)
	}
}

func (s *stack) schema() (lines []string) {
	query := `
		SELECT m.name || '.' || c.name || ' ' || c.type || iif(c."notnull", ' not null', '') || coalesce(' default ' || c.dflt_value, '') || ' key ' || c.pk
		FROM sqlite_schema AS m, pragma_table_info(m.name) AS c WHERE m.type = 'table' AND m.name NOT LIKE 'sqlite%'
		UNION ALL SELECT sql FROM sqlite_schema WHERE type <> 'table' AND sql IS NOT NULL`
	if s.database != "" {
		query = `
			SELECT concat_ws(' ', table_name || '.' || column_name, data_type, 'nullable ' || is_nullable, 'default ' || column_default)
			FROM information_schema.columns WHERE table_schema = current_schema()
			UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema()
			UNION ALL SELECT conrelid::regclass || ' ' || pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = current_schema()::regnamespace`
	}
	db := s.rawIndex()
	defer db.Close()
	var line string
	must(s.t, db.Once(s.t.Context(), sqldb.Read, func(tx *sqldb.Tx) {
		tx.Queue(sqldb.SQL(query)).Into(&line).Each(func() { lines = append(lines, line) })
	}))
	return lines
}

func (b *broker) wantContents(path string) {
	text, err := os.ReadFile(path)
	must(b.t, err)
	want, got := strings.Split(strings.TrimSpace(string(text)), "\n"), b.contents()
	if !slices.Equal(want, got) {
		gone, added := released.Diff(want, got)
		b.t.Fatalf("%d lines were stored (-) and %d are read (+):\n%s%s", len(want), len(got), gone, added)
	}
}

// sendPair writes two records to the topic idempotent, and returns the offset of the first.
func (b *broker) sendPair(producer int64, sequence int32) (int64, error) {
	pair := batchtest.Values(fmt.Sprint("sequence ", sequence), fmt.Sprint("sequence ", sequence+1))
	pair.ProducerID, pair.ProducerEpoch, pair.FirstSequence = producer, 0, sequence
	admin := b.admin()
	defer admin.Close()
	topics, err := admin.ListTopics(guarded(b.t), "idempotent")
	must(b.t, err)
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.Topics = -1, []kmsg.ProduceRequestTopic{{
		Topic: "idempotent", TopicID: topics["idempotent"].ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batchtest.Encode(pair)}},
	}}
	response, err := request.RequestWith(guarded(b.t), b.client().SeedBrokers()[0])
	must(b.t, err)
	answer := response.Topics[0].Partitions[0]
	return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
}

func (b *broker) wantProducerAndMemberToGoOn() {
	t, producer := b.t, b.read("idempotent", 1)[0].ProducerID
	if _, err := b.sendPair(producer, 8); !errors.Is(err, kerr.OutOfOrderSequenceNumber) {
		t.Errorf("a batch after a gap: %v", err)
	}
	for _, sequence := range []int32{2, 4, 6} { // two retries and a new batch
		offset, err := b.sendPair(producer, sequence)
		must(t, err)
		wantEqual(t, "the offset of a batch", offset, int64(sequence))
	}
	wantEqual(t, "the log after the retries", b.partitionBounds("idempotent"), "0-8")

	member := b.describeGroup("busy").Members[0]
	heartbeat := kmsg.HeartbeatRequest{Group: "busy", Generation: 1, MemberID: member.MemberID, InstanceID: member.InstanceID}
	answer, err := heartbeat.RequestWith(guarded(t), b.client())
	must(t, err)
	must(t, kerr.ErrorForCode(answer.ErrorCode))
}

// wantJobsToGoOn ends with an empty store, which shows that each reference was counted.
func (b *broker) wantJobsToGoOn(waiting []waitingRecord) {
	t, objects := b.t, len(b.stack.dataKeys())
	for _, job := range []string{"retention", "cleaner", "sweeper"} {
		b.operate("jobs", "resume", job)
	}
	testenv.Eventually(t, "the objects of the queued purges to go", func() bool { return len(b.stack.dataKeys()) <= objects-2 })
	b.operate("jobs", "run", "sweeper")

	delivered := b.read("delayed", 1+len(waiting))[1:]
	for i, w := range waiting {
		wantEqual(t, "a delivered record", payload(delivered[i]), w.payload())
	}
	for _, topic := range []string{"ids.forever", "ids.expiring"} {
		wantEqual(t, "the offsets of three old ids and a new one", fmt.Sprint(b.writeIDs(topic, "a", "b", "c", "d")), "[-1 -1 -1 3]")
	}
	b.operate("check", "--deep")

	topics, err := b.admin().ListTopics(guarded(t))
	must(t, err)
	deleted, err := b.admin().DeleteTopics(guarded(t), topics.Names()...)
	must(t, err)
	must(t, deleted.Error())
	b.stack.awaitOnlyMarker()
}

func (s *stack) wantLogins() {
	b := s.start("--auth")
	logIn := func(mechanism sasl.Mechanism) error {
		client := b.client(kgo.SASL(mechanism))
		defer client.Close()
		return client.Ping(guarded(s.t))
	}
	for user := range storedUsers() {
		login := scram.Auth{User: user, Pass: storedPassword(user)}
		must(s.t, errors.Join(logIn(login.AsSha256Mechanism()), logIn(login.AsSha512Mechanism())))
	}
	if err := logIn(scram.Auth{User: "ops", Pass: storedPassword("shop")}.AsSha256Mechanism()); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		s.t.Errorf("a wrong password: %v", err)
	}
}
