package test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/adminapi"
)

func TestStatusCountsTheSameLagAsGroupDescribe(t *testing.T) {
	t.Parallel()
	b := sharedStack(t).start()
	b.fillPartitions("orders", 6, 5)
	b.fillPartitions("unread", 1, 1)
	b.commitAt("partial", "orders", 3)
	assigned := make(chan struct{}, 1)
	member := b.client(kgo.ConsumerGroup("uncommitted"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) {
			select {
			case assigned <- struct{}{}:
			default:
			}
		}))
	await(t, "the member's assignment", assigned)

	_, body, err := b.get("/v1/status/groups") // which the page shows
	must(t, err)
	var ranking adminapi.Ranking[adminapi.GroupStatus]
	must(t, json.Unmarshal([]byte(body), &ranking))
	wantEqual(t, "groups", fmt.Sprint(ranking.Rows), "[{uncommitted true 0 30} {partial false 1 27}]")
	for _, group := range ranking.Rows {
		wantEqual(t, group.Name, printedJSON[struct{ Lag int64 }](t, b.ebb("group", "describe", group.Name)).Lag, group.Lag)
	}
	wantText(t, strings.Join(strings.Fields(b.statusCommand().succeeds(t)), " "), "uncommitted active 30 partial empty 27")
	member.Close()
	b.stop()
}
