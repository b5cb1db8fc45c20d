package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// onlyOnDemand leaves each job its first cycle, and then only those asked for.
const onlyOnDemand = "--job-interval=1d"

func printedJSON[T any](t testing.TB, c harness.Command) (value T) {
	t.Helper()
	c.Args = append(c.Args, "--json")
	harness.Must(t, json.Unmarshal([]byte(c.Succeeds(t)), &value))
	return value
}

// createExpiredTopic leaves objects whose records retention is yet to find expired.
func createExpiredTopic(b *harness.Broker, topic string, objects int) {
	b.T.Helper()
	for _, job := range []string{"retention", "cleaner"} {
		b.AwaitMetric(`ebb_job_cycles_total{name="`+job+`",outcome="ok"}`, 1)
	}
	b.Write(topic, strings.Fields(strings.Repeat("value ", objects))...)
	b.Ebb("topic", "alter", topic, "--set", "retention.ms=0").Succeeds(b.T)
}

func TestJobsRunCollectsEverythingAndTellsWhatItFreed(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b := s.Start(onlyOnDemand, "--retention-max-partitions=1", "--cleaner-max-objects=2")
		createExpiredTopic(b, "a", 3)
		createExpiredTopic(b, "b", 2)
		b.Write("kept", "value")

		trim := printedJSON[adminapi.JobRun](t, b.JobsCommand("run", "retention"))
		harness.WantEqual(t, "partitions", trim.Partitions, 2)
		harness.WantEqual(t, "bytes", float64(trim.Bytes), b.Metric(`ebb_retention_trimmed_bytes_total{reason="time"}`))
		harness.WantEqual(t, "dead objects", trim.Waiting.Objects, 5)

		clean := printedJSON[adminapi.JobRun](t, b.JobsCommand("run", "cleaner"))
		if !clean.Done || clean.Objects != 5 || clean.Cycles < 3 || clean.Bytes != trim.Waiting.Bytes || clean.Bytes <= trim.Bytes {
			t.Errorf("the cleaner did %+v after %+v left %+v", clean, trim, trim.Waiting)
		}
		harness.WantEqual(t, "objects left", len(s.DataKeys()), 1)
		harness.WantEqual(t, "a second run", b.JobsCommand("run", "cleaner").Succeeds(t), "Deleted 0 objects (0 B).\n")
		b.Stop()
	})
}

func TestJobsRunSaysWhatWaitsOutTheGraceAndWhenItsTimeIsUp(t *testing.T) {
	t.Parallel()
	s := harness.EmbeddedStack(t)
	b := s.Start(onlyOnDemand, "--cleaner-grace=1h", "--retention-max-partitions=1")
	createExpiredTopic(b, "a", 2)
	harness.WantText(t, b.JobsCommand("run", "retention").Succeeds(t), "from 1 partition.", "--cleaner-grace", "2 dead objects")
	harness.WantText(t, b.JobsCommand("run", "cleaner").Succeeds(t), "Deleted 0 objects", "--cleaner-grace", "2 dead objects")
	harness.WantEqual(t, "objects left", len(s.DataKeys()), 2)

	b.Ebb("topic", "create", "wide", "--partitions=200", "--set", "retention.ms=0").Succeeds(t)
	b.Ebb("produce", "wide", "--key-separator=:").WithInput(keyedLines(1000)).Succeeds(t)
	stdout, stderr := b.JobsCommand("run", "retention", "--for=1ms").Run(t, 1)
	harness.WantText(t, stdout+stderr, "Trimmed", "work left", "--for")
}

func keyedLines(n int) string {
	var text strings.Builder
	for i := range n {
		text.WriteString(strings.Repeat("k", i+1) + ":value\n")
	}
	return text.String()
}

func TestJobsRunFailsWithItsJob(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b := s.Start(onlyOnDemand, "--object-store", testenv.ProxyS3(t, s.Store, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if isDelete(r) {
				http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	}))
	createExpiredTopic(b, "a", 1)
	b.JobsCommand("run", "retention").Succeeds(t)
	b.JobsCommand("run", "cleaner").Fails(t, 1, "did not finish", "AccessDenied")
	harness.WantText(t, b.JobsCommand("list").Succeeds(t), "failing", "AccessDenied")
}

func TestPauseHoldsOnEveryBrokerAndThroughARestart(t *testing.T) {
	t.Parallel()
	const paused = `ebb_job_paused{name="cleaner"}`
	s := harness.SharedStack(t)
	jobless, worker := s.Start("--jobs=none"), s.Start()
	jobless.JobsCommand("pause", "cleaner", "--reason", "audit \x1b[2J").Succeeds(t)
	worker.AwaitMetric(paused, 1)
	worker.Stop()

	worker = s.Start()
	worker.Write("t", "value")
	worker.DeleteTopic("t")
	worker.JobsCommand("run", "retention").Succeeds(t)
	worker.AwaitMetric("ebb_cleaner_lag_seconds", worker.Metric("ebb_cleaner_lag_seconds")+1)
	harness.WantText(t, worker.JobsCommand("list").Succeeds(t), "paused", `audit \x1b[2J`)
	worker.JobsCommand("run", "cleaner").Fails(t, 1, "paused", "audit", "--force")
	harness.WantEqual(t, "objects", len(s.DataKeys()), 1)

	harness.WantText(t, worker.JobsCommand("run", "cleaner", "--force").Succeeds(t), "Deleted 1 object ")
	harness.WantEqual(t, "paused after a forced run", worker.Metric(paused), 1)

	worker.Write("u", "value")
	worker.DeleteTopic("u")
	jobless.JobsCommand("resume", "cleaner").Succeeds(t)
	s.AwaitOnlyMarker()
	harness.WantEqual(t, "paused", worker.Metric(paused), 0)
	jobless.JobsCommand("run", "cleaner").Fails(t, 1, "does not run", "ask a broker that does")
}

func TestJobsTakeTheirScheduleFromFlagsAndRefuseBadInput(t *testing.T) {
	t.Parallel()
	s := harness.EmbeddedStack(t)
	s.ServeCommand("--job-interval=cleaner=2").Fails(t, 2, "--job-interval", `"2"`, "cleaner=2s")
	s.ServeCommand("--job-budget=cleener=2s").Fails(t, 2, "--job-budget", `"cleener"`, "cleaner")

	b := s.Start("--job-interval=cleaner=2s,1m", "--job-budget=retention=3s")
	jobs := printedJSON[[]adminapi.Job](t, b.JobsCommand("list"))
	harness.WantEqual(t, "retention", [2]float64{jobs[0].Interval, jobs[0].Budget}, [2]float64{60, 3})
	harness.WantEqual(t, "cleaner", [2]float64{jobs[1].Interval, jobs[1].Budget}, [2]float64{2, 0.8})

	for _, action := range []string{"run", "pause", "resume"} {
		b.JobsCommand(action, "a/b?\x1b").Fails(t, 1, `unknown job "a/b?\x1b"`, "retention, cleaner")
	}
	b.JobsCommand("run", "..").Fails(t, 2, "not the name of a job")
	b.JobsCommand("pause", "cleaner", "--reason", strings.Repeat("x", 201)).Fails(t, 1, "200 bytes")
	harness.WantEqual(t, "paused", b.Metric(`ebb_job_paused{name="cleaner"}`), 0)
}
