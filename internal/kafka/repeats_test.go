package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestLastMentionOfAPartitionCounts(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	c.mustProduce(topic, records(10))

	trim := deleteRecordsRequest(2, "t", 5)
	trim.Topics = append(trim.Topics, deleteRecordsRequest(2, "t", 2).Topics...)
	trimmed := call[*kmsg.DeleteRecordsResponse](c, trim).Topics
	equal(t, "start", trimmed[0].Partitions[0].LowWatermark, 2)
	equal(t, "further answers", len(trimmed[1].Partitions), 0)

	fetch := fetchRequest(12, topic, 99)
	fetch.Topics = append(fetch.Topics, fetchRequest(12, topic, 2).Topics...)
	fetched := call[*kmsg.FetchResponse](c, fetch).Topics
	wantCode(t, fetched[0].Partitions[0].ErrorCode, nil)
	equal(t, "further answers", len(fetched[1].Partitions), 0)
}

func TestListOffsetsRefusesARepeatedPartitionOnce(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	req := listOffsetsRequest(7, "t", atLatest)
	req.Topics[0].Partitions = append(req.Topics[0].Partitions, req.Topics[0].Partitions...)
	listed := call[*kmsg.ListOffsetsResponse](b.dial(), req).Topics[0].Partitions
	equal(t, "answers", len(listed), 1)
	wantCode(t, listed[0].ErrorCode, kerr.InvalidRequest)
}

func TestFindCoordinatorAnswersEachKeyThatItIsGiven(t *testing.T) {
	found := call[*kmsg.FindCoordinatorResponse](start(t).dial(), &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: []string{"g", "g"}})
	equal(t, "answers", len(found.Coordinators), 2)
}
