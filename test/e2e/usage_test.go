package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func TestMetricsAndStatusShowWhichTopicMakesTheBill(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	// A byte costs 0.1 a month.
	b := s.Start("--metrics-max-topics=1", "--price-storage=107374182.4", "--price-get=0")
	b.Write("large", "one", "two", "three")
	b.Read("large", 3)
	b.Write("small", "one")
	commitAt(b, "slow\"\n", "large", 1)

	large, small := b.Metric(`ebb_topic_produce_bytes_total{topic="large"}`), b.Metric(`ebb_topic_produce_bytes_total{topic="(other)"}`)
	harness.WantEqual(t, "the topics' bytes", large+small, b.Metric("ebb_produce_bytes_total"))
	harness.WantEqual(t, "stored in the largest", b.Metric(`ebb_topic_stored_bytes{topic="large"}`), large)
	harness.WantEqual(t, "stored in the rest", b.Metric(`ebb_topic_stored_bytes{topic="(other)"}`), small)
	harness.WantEqual(t, "fetched", b.Metric(`ebb_topic_fetch_bytes_total{topic="large"}`), large)
	harness.WantEqual(t, "lag", b.Metric(`ebb_group_lag_records{group="slow\"\n"}`), 2)

	status := printedJSON[adminapi.Status](t, statusCommand(b))
	harness.WantEqual(t, "the storage cost", fmt.Sprintf("%.1f", status.Cost.Storage), fmt.Sprintf("%.1f", float64(status.Storage.Bytes)/10))
	if c := status.Cost; c.PutRate*c.Window < 3.99 || c.Requests == 0 || c.Requests != c.Puts || c.OnDirectory {
		t.Errorf("after 4 uploads, with free GETs, got %+v", c)
	}
	text := strings.Join(strings.Fields(statusCommand(b).Succeeds(t)), " ")
	harness.WantText(t, text, fmt.Sprintf("of large %.2f", large/10), "0.005 for 1000", "GET requests 0.00 0 for 1000")

	b.DeleteTopic("large")
	testenv.Eventually(t, "the deleted topic's series to go", func() bool {
		_, scrape, err := b.Get("/metrics")
		return err == nil && !strings.Contains(scrape, `"large"`) && strings.Contains(scrape, `ebb_topic_stored_bytes{topic="small"}`)
	})
	b.Stop()
}
