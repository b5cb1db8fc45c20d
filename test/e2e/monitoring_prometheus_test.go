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

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// promServer is a Prometheus that scrapes one broker, and has the rules as shipped.
type promServer struct {
	t       *testing.T
	address string
}

func startPromServer(t *testing.T, target string) promServer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	p := promServer{t, listener.Addr().String()}
	harness.Must(t, listener.Close())

	dir := t.TempDir()
	harness.Must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, `
global: {scrape_interval: 5s, evaluation_interval: 5s}
rule_files: [%q]
scrape_configs: [{job_name: ebb, static_configs: [{targets: [%q]}]}]
`, monitoringPath(t, "alerts.yml"), target), 0o600))
	server := harness.Command{Program: testenv.Program(t, "prometheus"), Dir: dir, Args: []string{
		"--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=" + p.address,
	}}.Start(t)
	testenv.Eventually(t, "Prometheus to be ready", func() bool {
		return strings.Contains(server.Stderr.String(), "ready to receive web requests")
	})
	return p
}

// query returns the labels of the series that have a finite value now.
func (p promServer) query(expr string) (series []map[string]string) {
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
			series = append(series, sample.Metric)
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

	began, prometheus := time.Now(), startPromServer(t, b.HTTP)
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
		if alert["name"] != "cleaner" || !slices.Contains([]string{"EbbJobSaturated", "EbbJobLagging"}, alert["alertname"]) {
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
