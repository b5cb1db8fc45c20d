package kafka

import (
	"context"
	"fmt"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/quota"
	"github.com/ebbstream/ebb/internal/testenv"
)

func setQuota(clientID, key string, rate float64) *kmsg.AlterClientQuotasRequest {
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: clientEntity, Name: &clientID}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: rate}},
	}}}
}

func (c *client) alterQuota(req *kmsg.AlterClientQuotasRequest) kmsg.AlterClientQuotasResponseEntry {
	c.t.Helper()
	return call[*kmsg.AlterClientQuotasResponse](c, req).Entries[0]
}

func TestOnlyWholeByteRatesCanBeSet(t *testing.T) {
	c := start(t).dial()
	for cause, req := range map[string]*kmsg.AlterClientQuotasRequest{
		"not a quota that Ebb has": setQuota("a", "request_percentage", 1), "is 0.5": setQuota("a", "producer_byte_rate", 0.5),
		"is 0": setQuota("a", "producer_byte_rate", 0), "1 to 1024 bytes": setQuota("", "producer_byte_rate", 1),
	} {
		result := c.alterQuota(req)
		wantRefusal(t, result.ErrorCode, result.ErrorMessage, kerr.InvalidRequest, cause)
	}
	dry := setQuota("dry", "consumer_byte_rate", 1)
	dry.ValidateOnly = true
	wantCode(t, c.alterQuota(dry).ErrorCode|c.alterQuota(setQuota("a", "consumer_byte_rate", 5)).ErrorCode, nil)
	entries := call[*kmsg.DescribeClientQuotasResponse](c, &kmsg.DescribeClientQuotasRequest{}).Entries
	equal(t, "quotas", fmt.Sprintln(len(entries), *entries[0].Entity[0].Name, entries[0].Values[0].Key, entries[0].Values[0].Value), "1 a consumer_byte_rate 5\n")
}

// The waits are of a minute, so the test would hang on one that a shutdown does not end.
func TestAClientOverItsQuotaIsAnsweredAndThenNotServed(t *testing.T) {
	b := start(t)
	topic, neighbour, producer, consumer := b.topic("t", 1), b.dial(), b.dial(), b.dial()
	producer.id, consumer.id = "producer", "consumer"
	neighbour.alterQuota(setQuota("producer", "producer_byte_rate", 1))
	neighbour.alterQuota(setQuota("consumer", "consumer_byte_rate", 1))
	longest, batch := int32(quota.MaxThrottle.Milliseconds()), records(100)

	produce := produceRequest(9, topic, batch)
	producer.send(produce, produce)
	equal(t, "the producer's throttle", answerTo[*kmsg.ProduceResponse](producer, produce).ThrottleMillis, longest)
	for range 3 {
		equal(t, "the neighbour's throttle", call[*kmsg.ProduceResponse](neighbour, produce).ThrottleMillis, 0)
	}
	equal(t, "records stored", b.end(topic), 400)

	fetch := fetchRequest(12, topic, 0)
	consumer.send(fetch, fetch)
	fetched := answerTo[*kmsg.FetchResponse](consumer, fetch)
	equal(t, "the consumer's throttle", fetched.ThrottleMillis, longest)
	equal(t, "its bytes", len(fetched.Topics[0].Partitions[0].RecordBatches), len(batch))
	equal(t, "the neighbour's bytes", len(neighbour.fetch(fetch).RecordBatches), 4*len(batch))
	b.awaitQueued(1)

	// A new connection does not leave the wait behind.
	for direction, again := range map[quota.Direction]struct {
		id      string
		request kmsg.Request
	}{quota.Produce: {producer.id, produce}, quota.Fetch: {consumer.id, fetch}} {
		c, before := b.dial(), testutil.ToFloat64(b.metrics.throttled[direction])
		c.id = again.id
		call[*kmsg.ApiVersionsResponse](c, kmsg.NewPtrApiVersionsRequest())
		c.send(again.request)
		testenv.Eventually(t, "it to be held back", func() bool { return testutil.ToFloat64(b.metrics.throttled[direction]) > before })
		defer c.expectEOF()
	}
	equal(t, "records stored by then", b.end(topic), 400)

	ctx, cancel := context.WithTimeout(t.Context(), hangGuard)
	defer cancel()
	must(t, b.stop(ctx))
	producer.expectEOF()
}

func TestAThrottledClientThatLeavesFreesItsConnection(t *testing.T) {
	b := start(t)
	topic, c := b.topic("t", 1), b.dial()
	c.alterQuota(setQuota(c.id, "producer_byte_rate", 1))
	c.mustProduce(topic, records(100))
	c.Close()
	testenv.Eventually(t, "the connection to end", func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.conns) == 0
	})
}
