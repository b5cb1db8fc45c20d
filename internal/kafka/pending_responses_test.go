package kafka

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
)

func TestRefusedProducesHoldMemoryUntilTheyAreAnswered(t *testing.T) {
	const requests, partitions = 20, 1000
	b := start(t)
	taken := func() int { return requestMemory - b.requestMemory.Free() }
	first := produceRequest(9, b.topic("t", 1), records(1))
	refused := &kmsg.ProduceRequest{Version: 9, Acks: 2, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "t", Partitions: make([]kmsg.ProduceRequestTopicPartition, partitions)},
	}}

	held, release := b.holdUploads()
	c := b.dial()
	c.send(first)
	<-held
	equal(t, "memory taken by a small produce", taken(), 0)
	for range requests {
		c.send(refused)
	}
	b.awaitQueued(requests)
	if least := requests*partitions*entryMemory - unbudgetedResponses; taken() < least {
		t.Errorf("the queued answers hold %d bytes, want at least %d", taken(), least)
	}

	release(nil)
	c.produced(first)
	for range requests {
		wantCode(t, c.produced(refused).ErrorCode, kerr.InvalidRequiredAcks)
	}
	testenv.Eventually(t, "the memory to be given back", func() bool { return taken() == 0 })
}
