package e2e

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/batch"
	"github.com/ebbstream/ebb/internal/batch/batchtest"
	"github.com/ebbstream/ebb/test/harness"
)

func TestADeliveryTimeInSecondsIsRefusedAndAnyOtherPastTimeIsNow(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start()
	b.CreateTopicWith("mail", 1, "delay.enable=true")
	send := func(at string) error {
		return b.Client(kgo.DefaultProduceTopic("mail")).ProduceSync(harness.Context(t), harness.RecordWithHeaders(at, "x-deliver-at", at)).FirstErr()
	}
	if err := send("1893456000"); !errors.Is(err, kerr.InvalidRecord) {
		t.Fatalf("got %v, want INVALID_RECORD", err)
	}
	b.AwaitLogged(slog.LevelInfo, "x-deliver-at", "Unix seconds", "milliseconds")
	harness.Must(t, send("5000"))
	harness.WantEqual(t, "records", asLines(b.Read("mail", 1)), "5000\n")
	b.Stop()
}

func TestADedupeRetentionOfZeroSecondsKeepsIDsForEver(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b := s.Start()
	b.CreateTopicWith("orders", 1, "dedupe.enable=true", "dedupe.retention=0s")
	b.RunConfig("set --cluster dedupe.retention=0d")
	harness.WantEqual(t, "policies stored as 0", harness.QueryInt(t, s.PostgresConn(), `SELECT count(*) FROM policies WHERE name = 'dedupe.retention' AND value = '0'`), 2)
	writeIDs(b, "orders", "a")
	harness.WantEqual(t, "offset of the duplicate", fmt.Sprint(writeIDs(b, "orders", "a")), "[-1]")
	b.Stop()
}

func TestABatchCompressedAtZstdsHighestLevelIsStoredAndRead(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start()
	b.CreateTopic("orders", 1)
	records := batchtest.Values("one", "two")
	records.Attributes, records.Records = int16(batch.Zstd), batchtest.ZstdStream(records.Records, 27)
	request := produceRequestFor("orders", 1, "")
	request.Topics[0].Partitions[0].Records = batchtest.Encode(records)
	response, err := request.RequestWith(harness.Context(t), newDirectClient(b).broker)
	harness.Must(t, err)
	harness.Must(t, kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode))
	harness.WantEqual(t, "records", b.Ebb("consume", "orders").Succeeds(t), "one\ntwo\n")
	b.Stop()
}

func TestPartitionsAreAddedWithTheReplicasThatOneBrokerLists(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start()
	_, err := b.Admin().CreateTopic(harness.Context(t), 1, 3, nil, "orders")
	harness.Must(t, err)
	replicasOf := func(partition int32) []int32 {
		response, err := (&kmsg.MetadataRequest{}).RequestWith(harness.Context(t), newDirectClient(b).broker)
		harness.Must(t, err)
		return response.Topics[0].Partitions[partition].Replicas
	}
	request := kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{
		{Topic: "orders", Count: 2, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: replicasOf(0)}}},
	}}
	response, err := request.RequestWith(harness.Context(t), b.Client())
	harness.Must(t, err)
	harness.Must(t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
	harness.WantEqual(t, "replicas of the new partition", len(replicasOf(1)), 3)
	b.Stop()
}
