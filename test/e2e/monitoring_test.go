package e2e

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

func monitoringPath(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("..", "..", "docs", "monitoring", name))
	harness.Must(t, err)
	return path
}

func monitoringFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(monitoringPath(t, name))
	harness.Must(t, err)
	return string(text)
}

// submatches returns what the groups of pattern match, at each place where it does.
func submatches(pattern, text string) (groups [][]string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1:])
	}
	return groups
}

// dashboardQuery is a query with its variables filled in, as Grafana sends it.
type dashboardQuery struct{ panel, expr string }

func dashboardQueries(t *testing.T) (queries []dashboardQuery) {
	t.Helper()
	var dashboard struct {
		Panels []struct {
			Title, Type string
			Targets     []struct{ Expr string }
		}
	}
	harness.Must(t, json.Unmarshal([]byte(monitoringFile(t, "dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$job", "ebb", "$instance", ".*", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, dashboardQuery{panel.Title, variables.Replace(target.Expr)})
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no query")
	}
	return queries
}

func TestAlertRulesPassTheirTests(t *testing.T) {
	t.Parallel()
	promtool := testenv.Program(t, "promtool")
	harness.Command{Program: promtool, Args: []string{"test", "rules", monitoringPath(t, "alerts_test.yml")}}.Succeeds(t)

	tests, manual := monitoringFile(t, "alerts_test.yml"), monitoringFile(t, "README.md")
	for _, alert := range submatches(`- alert: (\w+)`, monitoringFile(t, "alerts.yml")) {
		if !regexp.MustCompile(`alertname: ` + alert[0] + `\s+exp_alerts:`).MatchString(tests) {
			t.Errorf("no test makes %s fire", alert[0])
		}
		if !strings.Contains(manual, "\n| `"+alert[0]+"` |") {
			t.Errorf("the manual does not say what to do about %s", alert[0])
		}
	}
}

func TestTheDashboardTakesTheMaxOfWhatEachBrokerRepeats(t *testing.T) {
	repeated := submatches("(?m)^\\| `(ebb_\\w+).*\\*\\*the cluster's\\*\\* \\|$", monitoringFile(t, "README.md"))
	if len(repeated) == 0 {
		t.Fatal("the manual marks no metric as the cluster's")
	}
	for _, query := range dashboardQueries(t) {
		for _, metric := range repeated {
			if len(submatches(`max( by \(\w+\) )?\(`+metric[0]+`\{`, query.expr)) != strings.Count(query.expr, metric[0]+"{") {
				t.Errorf("the panel %q counts %s once for each broker", query.panel, metric[0])
			}
		}
	}
}

// The broker has served nothing, so this also shows that each metric is there from the start.
func TestMonitoringNamesOnlyWhatIsExported(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	_, scrape, err := b.Get("/metrics")
	harness.Must(t, err)
	b.Stop()

	t.Run("reference", func(t *testing.T) {
		listed := map[string]string{}
		for _, row := range submatches("(?m)^\\| `(ebb_\\w+)(?:\\{(.*?)\\})?` \\| (\\w+) \\|", monitoringFile(t, "README.md")) {
			listed[row[0]] = row[2] + " by " + row[1]
		}
		for _, metric := range submatches(`(?m)^# TYPE (ebb_\w+) (\w+)\n\w+(.*)`, scrape) {
			labels := slices.Concat(submatches(`(\w+)="`, metric[2])...)
			labels = slices.DeleteFunc(labels, func(label string) bool { return label == "le" })
			harness.WantEqual(t, "the row of "+metric[0], listed[metric[0]], metric[1]+" by "+strings.Join(labels, ","))
			delete(listed, metric[0])
		}
		if len(listed) > 0 {
			t.Errorf("%q are listed and not exported", slices.Sorted(maps.Keys(listed)))
		}
	})
	for _, file := range []string{"alerts.yml", "dashboard.json"} {
		t.Run(file, func(t *testing.T) {
			used := submatches(`\b(ebb_\w+)(\{.*?\})?`, monitoringFile(t, file))
			if len(used) == 0 {
				t.Error("it uses no metric")
			}
			for _, selector := range used {
				// Prometheus adds the labels that are matched to a variable.
				patterns := []string{`(?m)^` + selector[0] + `[{ ]`}
				for _, label := range submatches(`(\w+)=~?\\?"([\w|]+)\\?"`, selector[1]) {
					for value := range strings.SplitSeq(label[1], "|") {
						patterns = append(patterns, `(?m)^`+selector[0]+`\{.*\b`+label[0]+`="`+value+`"`)
					}
				}
				if slices.ContainsFunc(patterns, func(pattern string) bool { return !regexp.MustCompile(pattern).MatchString(scrape) }) {
					t.Errorf("%s%s is not exported", selector[0], selector[1])
				}
			}
		})
	}
	t.Run("promtool", func(t *testing.T) {
		promtool := testenv.Program(t, "promtool")
		own := strings.Join(regexp.MustCompile(`(?m)^(# \w+ )?ebb_.*\n`).FindAllString(scrape, -1), "")
		harness.Command{Program: promtool, Args: []string{"check", "metrics"}}.WithInput(own).Succeeds(t)

		// It parses queries only as rules, and JSON is YAML.
		var rules []map[string]string
		for _, query := range dashboardQueries(t) {
			rules = append(rules, map[string]string{"alert": query.panel, "expr": query.expr})
		}
		text, err := json.Marshal(rules)
		harness.Must(t, err)
		path := filepath.Join(t.TempDir(), "queries.yml")
		harness.Must(t, os.WriteFile(path, []byte(`{"groups": [{"name": "dashboard", "rules": `+string(text)+`}]}`), 0o600))
		harness.Command{Program: promtool, Args: []string{"check", "rules", "--lint=none", path}}.Succeeds(t)
	})
}

func TestMetricsFollowARecordFromItsProducerToItsDelete(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start()
		b.Write("t", "one", "two", "three")
		b.Read("t", 3)
		harness.WantEqual(t, "records", b.Metric("ebb_produce_records_total"), 3)
		produced := b.Metric("ebb_produce_bytes_total")
		b.AwaitMetric("ebb_fetch_bytes_total", produced)
		b.AwaitMetric("ebb_stored_objects", 3)
		harness.WantEqual(t, "live bytes", b.Metric(`ebb_stored_bytes{state="live"}`), produced)
		b.AwaitMetric(`ebb_objectstore_bytes_total{operation="put"}`, produced+b.Metric(`ebb_stored_bytes{state="pinned"}`))
		b.AwaitMetric(`ebb_controlplane_transaction_duration_seconds_count{kind="urgent"}`, 6)

		b.DeleteTopic("t")
		s.AwaitOnlyMarker()
		b.AwaitMetric(`ebb_objectstore_call_duration_seconds_count{operation="delete"}`, 1)
		b.Stop()
	})
}
