package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// promServer is a Prometheus that scrapes one cluster, and has the rules as shipped.
type promServer struct {
	t       *testing.T
	address string
}

func startPromServer(t *testing.T, interval time.Duration, targets ...string) promServer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	p := promServer{t, listener.Addr().String()}
	harness.Must(t, listener.Close())

	dir := t.TempDir()
	harness.Must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, `
global: {scrape_interval: %s, evaluation_interval: %[1]s}
rule_files: [%q]
scrape_configs: [{job_name: ebb, static_configs: [{targets: ["%s"]}]}]
`, interval, monitoringPath(t, "alerts.yml"), strings.Join(targets, `", "`)), 0o600))
	server := harness.Command{Program: testenv.Program(t, "prometheus"), Dir: dir, Args: []string{
		"--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=" + p.address,
	}}.Start(t)
	testenv.Eventually(t, "Prometheus to be ready", func() bool {
		return strings.Contains(server.Stderr.String(), "ready to receive web requests")
	})
	return p
}

type promSample struct {
	labels map[string]string
	value  float64
}

// query returns the series that have a finite value now.
func (p promServer) query(expr string) (series []promSample) {
	p.t.Helper()
	answer := harness.Command{Program: testenv.Program(p.t, "promtool"), Args: []string{
		"query", "instant", "--format=json", "http://" + p.address, expr,
	}}.Succeeds(p.t)
	var samples []struct {
		Metric map[string]string
		Value  [2]json.RawMessage // a time, and a number in a string
	}
	harness.Must(p.t, json.Unmarshal([]byte(answer), &samples))
	for _, sample := range samples {
		var text string
		harness.Must(p.t, json.Unmarshal(sample.Value[1], &text))
		if value, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(value) && !math.IsInf(value, 0) {
			series = append(series, promSample{sample.Metric, value})
		}
	}
	return series
}

func TestPrometheusFiresTheSaturationAlertAndAnswersTheDashboard(t *testing.T) {
	if os.Getenv("EBB_PROMETHEUS") != "true" {
		t.Skip("takes minutes: set EBB_PROMETHEUS=true")
	}
	b := harness.SharedStack(t).Start("--cleaner-max-objects=1")
	_, err := b.Admin().CreateTopic(harness.Context(t), 1, -1, map[string]*string{"retention.ms": new("10000")}, "t")
	harness.Must(t, err)
	client := b.Client(kgo.DefaultProduceTopic("t"), kgo.ConsumeTopics("t"), kgo.ProducerLinger(0))
	// The cleaner deletes one object a second, and each round leaves it many more.
	round := func() {
		for range 20 {
			harness.Must(t, client.ProduceSync(harness.Context(t), kgo.StringRecord("soon dead")).FirstErr())
		}
		harness.Must(t, client.PollFetches(harness.Context(t)).Err())
	}
	round()
	b.AwaitMetric(`ebb_job_saturated_cycles_total{name="cleaner"}`, 1)

	began, prometheus := time.Now(), startPromServer(t, 5*time.Second, b.HTTP)
	pace := time.NewTicker(5 * time.Second)
	defer pace.Stop()
	for len(prometheus.query(`ALERTS{alertname="EbbJobSaturated", name="cleaner", alertstate="firing"}`)) == 0 {
		if (<-pace.C).Sub(began) > 15*time.Minute {
			t.Fatalf("the alert does not fire; there are %v", prometheus.query("ALERTS"))
		}
		round()
	}
	t.Logf("EbbJobSaturated fired after %v", time.Since(began).Round(time.Second))
	for _, alert := range prometheus.query(`ALERTS{alertstate="firing"}`) {
		if alert.labels["name"] != "cleaner" || !slices.Contains([]string{"EbbJobSaturated", "EbbJobLagging"}, alert.labels["alertname"]) {
			t.Errorf("%v fires too", alert)
		}
	}

	queries := dashboardQueries(t)
	for _, query := range queries {
		if len(prometheus.query(query.expr)) == 0 {
			t.Errorf("the panel %q gets no data from %s", query.panel, query.expr)
		}
	}
	t.Logf("ran %d queries of the dashboard", len(queries))
}

func TestPrometheusAnswersEachPanelAndCountsTheClustersFiguresOnce(t *testing.T) {
	if os.Getenv("EBB_PROMETHEUS") != "true" {
		t.Skip("run make dashboard")
	}
	s := harness.SharedStack(t)
	const pricePerMiB = "--price-storage=1024"
	a, b := s.Start(pricePerMiB), s.Start(pricePerMiB)
	a.Write("still", "one", "two", "three")
	commitAt(a, "slow", "still", 1)
	stillBytes := a.Metric("ebb_produce_bytes_total") + b.Metric("ebb_produce_bytes_total")

	a.CreateTopic("busy", 64)
	client := a.Client(kgo.DefaultProduceTopic("busy"), kgo.ConsumeTopics("busy"), kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	prometheus, queries := startPromServer(t, time.Second, a.HTTP, b.HTTP), dashboardQueries(t)
	await := func(query dashboardQuery, holds func(promSample) bool) {
		t.Helper()
		testenv.Eventually(t, fmt.Sprintf("data in the panel %q from %s", query.panel, query.expr), func() bool {
			harness.Must(t, client.ProduceSync(harness.Context(t), kgo.StringRecord("more")).FirstErr())
			harness.Must(t, client.PollFetches(harness.Context(t)).Err())
			return slices.ContainsFunc(prometheus.query(query.expr), holds)
		})
	}
	await(dashboardQuery{"of both brokers", `count(ebb_topic_stored_bytes{topic="still"})`}, func(s promSample) bool { return s.value == 2 })

	wanted := map[string]func(promSample) bool{
		"Estimated cost of a month":         func(s promSample) bool { return s.value > 0 },
		"Storage cost of a month, by topic": func(s promSample) bool { return s.labels["topic"] == "still" && s.value == stillBytes/(1<<20) },
		"Stored bytes by topic":             func(s promSample) bool { return s.labels["topic"] == "still" && s.value == stillBytes },
		"Bytes in by topic":                 func(s promSample) bool { return s.labels["topic"] == "busy" && s.value > 0 },
		"Bytes out by topic":                func(s promSample) bool { return s.labels["topic"] == "busy" && s.value > 0 },
		"Lag by consumer group":             func(s promSample) bool { return s.labels["group"] == "slow" && s.value == 2 },
	}
	for panel := range wanted {
		if !slices.ContainsFunc(queries, func(q dashboardQuery) bool { return q.panel == panel }) {
			t.Errorf("there is no panel %q", panel)
		}
	}
	for _, query := range queries {
		await(query, func(s promSample) bool { return wanted[query.panel] == nil || wanted[query.panel](s) })
	}
	t.Logf("ran %d queries of the dashboard", len(queries))

	testenv.Eventually(t, "each broker's estimate to have the uploads of both", func() bool {
		uploads := 0.0
		for _, broker := range []*harness.Broker{a, b} {
			uploads = max(uploads, broker.Metric(`ebb_objectstore_call_duration_seconds_count{operation="put"}`))
		}
		return !slices.ContainsFunc([]*harness.Broker{a, b}, func(broker *harness.Broker) bool {
			cost := harness.AnswerTo[adminapi.Status](broker, "/v1/status").Cost
			return math.Round(cost.PutRate*cost.Window) <= uploads
		})
	})
}
