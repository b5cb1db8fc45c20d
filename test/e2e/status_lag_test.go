package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/test/harness"
)

func TestStatusCountsTheSameLagAsGroupDescribe(t *testing.T) {
	t.Parallel()
	b := harness.SharedStack(t).Start()
	fillPartitions(b, "orders", 6, 5)
	fillPartitions(b, "unread", 1, 1)
	commitAt(b, "partial", "orders", 3)
	assigned := make(chan struct{}, 1)
	member := b.Client(kgo.ConsumerGroup("uncommitted"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) {
			select {
			case assigned <- struct{}{}:
			default:
			}
		}))
	harness.Await(t, "the member's assignment", assigned)

	_, body, err := b.Get("/v1/status/groups") // which the page shows
	harness.Must(t, err)
	var ranking adminapi.Ranking[adminapi.GroupStatus]
	harness.Must(t, json.Unmarshal([]byte(body), &ranking))
	harness.WantEqual(t, "groups", fmt.Sprint(ranking.Rows), "[{uncommitted true 0 30} {partial false 1 27}]")
	for _, group := range ranking.Rows {
		harness.WantEqual(t, group.Name, printedJSON[struct{ Lag int64 }](t, b.Ebb("group", "describe", group.Name)).Lag, group.Lag)
	}
	harness.WantText(t, strings.Join(strings.Fields(statusCommand(b).Succeeds(t)), " "), "uncommitted active 30 partial empty 27")
	member.Close()
	b.Stop()
}
