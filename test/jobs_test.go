package test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/testenv"
)

// onlyOnDemand leaves each job its first cycle, and then only those asked for.
const onlyOnDemand = "--job-interval=1d"

func (b *broker) jobsCommand(args ...string) command {
	return ebb(append([]string{"jobs"}, args...)...).withEnv("EBB_ADMIN=" + b.http)
}

func printedJSON[T any](t testing.TB, c command) (value T) {
	t.Helper()
	c.args = append(c.args, "--json")
	must(t, json.Unmarshal([]byte(c.succeeds(t)), &value))
	return value
}

// expiredTopic leaves objects whose records retention is yet to find expired.
func (b *broker) expiredTopic(topic string, objects int) {
	b.t.Helper()
	for _, job := range []string{"retention", "cleaner"} {
		b.awaitMetric(`ebb_job_cycles_total{name="`+job+`",outcome="ok"}`, 1)
	}
	b.write(topic, strings.Fields(strings.Repeat("value ", objects))...)
	b.ebb("topic", "alter", topic, "--set", "retention.ms=0").succeeds(b.t)
}

func TestJobsRunCollectsEverythingAndTellsWhatItFreed(t *testing.T) {
	onEachStack(t, func(t *testing.T, s *stack) {
		b := s.start(onlyOnDemand, "--retention-max-partitions=1", "--cleaner-max-objects=2")
		b.expiredTopic("a", 3)
		b.expiredTopic("b", 2)
		b.write("kept", "value")

		trim := printedJSON[adminapi.JobRun](t, b.jobsCommand("run", "retention"))
		wantEqual(t, "partitions", trim.Partitions, 2)
		wantEqual(t, "bytes", float64(trim.Bytes), b.metric(`ebb_retention_trimmed_bytes_total{reason="time"}`))
		wantEqual(t, "dead objects", trim.Waiting.Objects, 5)

		clean := printedJSON[adminapi.JobRun](t, b.jobsCommand("run", "cleaner"))
		if !clean.Done || clean.Objects != 5 || clean.Cycles < 3 || clean.Bytes != trim.Waiting.Bytes || clean.Bytes <= trim.Bytes {
			t.Errorf("the cleaner did %+v after %+v left %+v", clean, trim, trim.Waiting)
		}
		wantEqual(t, "objects left", len(s.dataKeys()), 1)
		wantEqual(t, "a second run", b.jobsCommand("run", "cleaner").succeeds(t), "Deleted 0 objects (0 B).\n")
		b.stop()
	})
}

func TestJobsRunSaysWhatWaitsOutTheGraceAndWhenItsTimeIsUp(t *testing.T) {
	t.Parallel()
	s := embeddedStack(t)
	b := s.start(onlyOnDemand, "--cleaner-grace=1h", "--retention-max-partitions=1")
	b.expiredTopic("a", 2)
	wantText(t, b.jobsCommand("run", "retention").succeeds(t), "from 1 partition.", "--cleaner-grace", "2 dead objects")
	wantText(t, b.jobsCommand("run", "cleaner").succeeds(t), "Deleted 0 objects", "--cleaner-grace", "2 dead objects")
	wantEqual(t, "objects left", len(s.dataKeys()), 2)

	b.ebb("topic", "create", "wide", "--partitions=200", "--set", "retention.ms=0").succeeds(t)
	b.ebb("produce", "wide", "--key-separator=:").withInput(keyedLines(1000)).succeeds(t)
	stdout, stderr := b.jobsCommand("run", "retention", "--for=1ms").run(t, 1)
	wantText(t, stdout+stderr, "Trimmed", "work left", "--for")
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
	s := sharedStack(t)
	b := s.start(onlyOnDemand, "--object-store", testenv.ProxyS3(t, s.store, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if isDelete(r) {
				http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	}))
	b.expiredTopic("a", 1)
	b.jobsCommand("run", "retention").succeeds(t)
	b.jobsCommand("run", "cleaner").fails(t, 1, "did not finish", "AccessDenied")
	wantText(t, b.jobsCommand("list").succeeds(t), "failing", "AccessDenied")
}

func TestPauseHoldsOnEveryBrokerAndThroughARestart(t *testing.T) {
	t.Parallel()
	const paused = `ebb_job_paused{name="cleaner"}`
	s := sharedStack(t)
	jobless, worker := s.start("--jobs=none"), s.start()
	jobless.jobsCommand("pause", "cleaner", "--reason", "audit \x1b[2J").succeeds(t)
	worker.awaitMetric(paused, 1)
	worker.stop()

	worker = s.start()
	worker.write("t", "value")
	worker.deleteTopic("t")
	worker.jobsCommand("run", "retention").succeeds(t)
	worker.awaitMetric("ebb_cleaner_lag_seconds", worker.metric("ebb_cleaner_lag_seconds")+1)
	wantText(t, worker.jobsCommand("list").succeeds(t), "paused", `audit \x1b[2J`)
	worker.jobsCommand("run", "cleaner").fails(t, 1, "paused", "audit", "--force")
	wantEqual(t, "objects", len(s.dataKeys()), 1)

	wantText(t, worker.jobsCommand("run", "cleaner", "--force").succeeds(t), "Deleted 1 object ")
	wantEqual(t, "paused after a forced run", worker.metric(paused), 1)

	worker.write("u", "value")
	worker.deleteTopic("u")
	jobless.jobsCommand("resume", "cleaner").succeeds(t)
	s.awaitOnlyMarker()
	wantEqual(t, "paused", worker.metric(paused), 0)
	jobless.jobsCommand("run", "cleaner").fails(t, 1, "does not run", "ask a broker that does")
}

func TestJobsTakeTheirScheduleFromFlagsAndRefuseBadInput(t *testing.T) {
	t.Parallel()
	s := embeddedStack(t)
	s.serve("--job-interval=cleaner=2").fails(t, 2, "--job-interval", `"2"`, "cleaner=2s")
	s.serve("--job-budget=cleener=2s").fails(t, 2, "--job-budget", `"cleener"`, "cleaner")

	b := s.start("--job-interval=cleaner=2s,1m", "--job-budget=retention=3s")
	jobs := printedJSON[[]adminapi.Job](t, b.jobsCommand("list"))
	wantEqual(t, "retention", [2]float64{jobs[0].Interval, jobs[0].Budget}, [2]float64{60, 3})
	wantEqual(t, "cleaner", [2]float64{jobs[1].Interval, jobs[1].Budget}, [2]float64{2, 0.8})

	for _, action := range []string{"run", "pause", "resume"} {
		b.jobsCommand(action, "a/b?\x1b").fails(t, 1, `unknown job "a/b?\x1b"`, "retention, cleaner")
	}
	b.jobsCommand("run", "..").fails(t, 2, "not the name of a job")
	b.jobsCommand("pause", "cleaner", "--reason", strings.Repeat("x", 201)).fails(t, 1, "200 bytes")
	wantEqual(t, "paused", b.metric(`ebb_job_paused{name="cleaner"}`), 0)
}
