package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// BenchmarkScrape scrapes a broker with 100,000 partitions, and more topics and groups than get series.
func BenchmarkScrape(b *testing.B) {
	const topics, partitions, groups, scrapes = 1000, 100, 1000, 21
	broker := harness.SharedStack(b).Start()
	client := broker.Client()
	admin := kadm.NewClient(client)
	var records []*kgo.Record
	for i := range topics {
		records = append(records, &kgo.Record{Topic: fmt.Sprint("topic-", i), Value: make([]byte, i)})
		_, err := admin.CreateTopic(b.Context(), partitions, 1, nil, records[i].Topic)
		harness.Must(b, err)
	}
	harness.Must(b, client.ProduceSync(b.Context(), records...).FirstErr())
	for i := range groups {
		var offsets kadm.Offsets
		offsets.AddOffset(records[i].Topic, 0, 0, -1)
		harness.Must(b, admin.CommitAllOffsets(b.Context(), fmt.Sprint("group-", i), offsets))
	}

	var page string
	scrape := func() float64 {
		began := time.Now()
		var err error
		_, page, err = broker.Get("/metrics")
		harness.Must(b, err)
		return float64(time.Since(began).Microseconds()) / 1000
	}
	first := scrape()
	var later []float64
	for range scrapes * b.N {
		later = append(later, scrape())
	}
	harness.WantEqual(b, "series of topics", strings.Count(page, "\nebb_topic_"), 3*501)
	harness.WantEqual(b, "series of groups", strings.Count(page, "\nebb_group_"), 501)
	slices.Sort(later)
	b.ReportMetric(first, "first-ms")
	b.ReportMetric(later[len(later)/2], "later-ms")
	b.ReportMetric(float64(len(page))/1024, "KiB")
	b.ReportMetric(0, "ns/op")
}
