package torture

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const timedOutSeries = `ebb_transactions_total{outcome="timed_out"}`

// featureSeries lists the series that some broker must have had above 0.
func (c *cluster) featureSeries() []string {
	series := []string{
		"ebb_fetch_sessions",
		"ebb_dedupe_dropped_records_total",
		"ebb_delivery_records_total",
		`ebb_transactions_total{outcome="aborted"}`,
		timedOutSeries,
		`ebb_kafka_request_duration_seconds_count{api="Heartbeat"}`, // of the classic protocol
	}
	if c.stack.Store != "" {
		series = append(series, `ebb_objectstore_hedges_total{operation="put"}`, `ebb_objectstore_hedges_total{operation="get"}`)
	}
	return series
}

// noteMetrics keeps what a restart would lose. It learns nothing from a broker that does not answer.
func (n *node) noteMetrics() {
	client := http.Client{Timeout: time.Second}
	response, err := client.Get(n.admin() + "/metrics")
	if err != nil {
		return
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		return
	}
	wanted := n.featureSeries()
	for line := range strings.Lines(string(page)) {
		if series, value, _ := strings.Cut(line, " "); value != "0\n" && slices.Contains(wanted, series) {
			n.risen.Store(series, true)
		}
	}
}

// awaitExercised keeps the load going until it has used each feature. The cleaner, the merger,
// erasure and compaction have waits of their own.
func (c *tortureClients) awaitExercised() {
	for what, done := range map[string]func() bool{
		"retention by time":          func() bool { return c.history.trimmed(shortTopic) },
		"consumed retention":         func() bool { return c.history.trimmed(queueTopic) },
		"a transaction to be copied": func() bool { return c.transactions.ledger.hasSeen(outputTopic) },
		"an undo":                    func() bool { return c.undo.undone.Load() > 0 },
		"an ACL to refuse a write":   c.denied.Load,
		"a producer to be throttled": c.throttledProducer.Load,
		"a consumer to be throttled": c.throttledConsumer.Load,
		"a run of the singleton": func() bool {
			return !slices.ContainsFunc(c.nodes, func(n *node) bool { return n.embeds }) || finishedRuns(c.steps.read()) > 0
		},
		"a new leader epoch": func() (found bool) {
			harness.Must(c.t, c.tables.QueryRow(`SELECT leader_epoch > 0 FROM cluster`).Scan(&found))
			return found || c.postgres == nil
		},
		"a group of the consumer protocol": func() (found bool) {
			harness.Must(c.t, c.tables.QueryRow(`SELECT EXISTS (SELECT 1 FROM group_members)`).Scan(&found))
			return found
		},
	} {
		testenv.Eventually(c.t, what, done)
	}
	for _, series := range c.featureSeries() {
		testenv.Eventually(c.t, series+" to rise", func() bool {
			_, risen := c.risen.Load(series)
			for i := 0; !risen && i < len(c.nodes); i++ {
				c.nodes[i].noteMetrics()
			}
			return risen
		})
	}
}
