package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/ebbstream/ebb/test/harness"
)

// BenchmarkAimRetention counts the time inside a broker's cycles while it trims and
// purges. The floor deletes the same rows from a copy of extents in one statement.
func BenchmarkAimRetention(b *testing.B) {
	for _, h := range []flushes{
		{topic: "all", partitions: 100, objects: 10_000 * *benchScale, expired: 10_000 * *benchScale},
		{topic: "oldest", partitions: 1000, objects: 1000 * *benchScale, expired: 240 * *benchScale},
	} {
		b.Run(fmt.Sprintf("%dx%d", h.partitions, h.objects), func(b *testing.B) {
			measured := samples{}
			for b.Loop() {
				s := durableStack(b)
				h.write(s)
				session := s.PostgresConn()
				size := harness.QueryInt(b, session, `SELECT pg_total_relation_size('extents')`)
				timeSQL(s, `CREATE TABLE bare (LIKE extents INCLUDING ALL); INSERT INTO bare SELECT * FROM extents`)
				vacuumAndCheckpoint(s)
				floor := timeSQL(s, fmt.Sprint(`DELETE FROM bare WHERE last_offset < `, h.expired*recordsPerExtent))
				timeSQL(s, `DROP TABLE bare`)
				vacuumAndCheckpoint(s)

				broker := s.Start("--jobs=retention")
				for index := s.OpenRawDB(); !isDrained(index); {
					time.Sleep(100 * time.Millisecond)
				}
				broker.AwaitMetric(retentionCycles, broker.Metric(retentionCycles)+1) // the last may still be running
				inCycles := broker.Metric(`ebb_job_cycle_duration_seconds_sum{name="retention"}`)
				measured.add("resident-MB", broker.ResidentMB())
				broker.Stop()
				harness.WantEqual(b, "extents left", harness.QueryInt(b, session, `SELECT count(*) FROM extents`), h.partitions*(h.objects-h.expired))
				harness.WantEqual(b, "dead objects", harness.QueryInt(b, session, `SELECT count(*) FROM objects WHERE refs = 0`), h.expired)

				measured.add("cycles-ms", inCycles*1000)
				measured.add("floor-ms", millis(floor))
				measured.add("cycles/floor", inCycles/floor.Seconds())
				measured.add("B/extent", float64(size)/float64(h.partitions*h.objects))
			}
			measured.report(b)
		})
	}
}

const retentionCycles = `ebb_job_cycle_duration_seconds_count{name="retention"}`

// isDrained reports whether retention has nothing left to do.
func isDrained(r harness.RawDB) bool {
	return queryInt(r, `SELECT count(*) FROM (SELECT 1 FROM logs WHERE due_at <= now_ms() UNION ALL SELECT 1 FROM purges LIMIT 1) AS work`) == 0
}

// BenchmarkAimProduceDuringDrain has a producer write at a fixed rate: with retention
// paused, and then while it drains a million extents.
func BenchmarkAimProduceDuringDrain(b *testing.B) {
	run := func(b *testing.B, create func() *harness.Stack) {
		measured := samples{}
		for b.Loop() {
			s := create()
			setUp := s.Start()
			setUp.CreateTopic("orders", 1)
			setUp.JobsCommand("pause", "retention").Succeeds(b)
			setUp.Stop()
			flushes{topic: "old", partitions: 100, objects: 10_000 * *benchScale, expired: 10_000 * *benchScale}.write(s)

			broker, index := s.Start("--flush-interval=25ms", "--retention-interval=30s", "--cleaner-grace=1m"), s.OpenRawDB()
			quiet := pacedLatencies(broker, func(since time.Duration) bool { return since > 4*time.Second })
			began := time.Now()
			broker.JobsCommand("resume", "retention").Succeeds(b)
			draining := pacedLatencies(broker, func(time.Duration) bool { return isDrained(index) })
			measured.add("drain-s", time.Since(began).Seconds())
			measured.add("resident-MB", broker.ResidentMB())
			broker.Stop()

			measured.add("quiet-p99-ms", p99Millis(quiet))
			measured.add("drain-p99-ms", p99Millis(draining))
			measured.add("drain/quiet", p99Millis(draining)/p99Millis(quiet))
		}
		measured.report(b)
	}
	b.Run("embedded", func(b *testing.B) { run(b, func() *harness.Stack { return harness.EmbeddedStack(b) }) })
	b.Run("postgres+s3", func(b *testing.B) { run(b, func() *harness.Stack { return durableStack(b) }) })
}

// BenchmarkAimIdlePartitions watches two idle clusters at once, whose partitions all
// hold records. CPU is that of the broker and of its sessions in PostgreSQL.
func BenchmarkAimIdlePartitions(b *testing.B) {
	const window = 10 * time.Second
	few, many := durableStack(b), durableStack(b)
	flushes{topic: "idle", partitions: 100, objects: 1}.write(few)
	for i := range 10 * *benchScale {
		flushes{topic: fmt.Sprint("idle-", i), partitions: 10_000, objects: 1}.write(many)
	}
	small, large := few.Start(), many.Start()
	meters := []func() (float64, time.Duration){newIdleMeter(small), newIdleMeter(large)}
	time.Sleep(window / 2) // for the first cycle of every job

	measured := samples{}
	for b.Loop() {
		for _, meter := range meters {
			meter()
		}
		time.Sleep(window)
		fewTransactions, fewCPU := meters[0]()
		manyTransactions, manyCPU := meters[1]()
		measured.add("transactions/s", manyTransactions/window.Seconds())
		measured.add("cpu-ms/s", millis(manyCPU)/window.Seconds())
		measured.add("transactions-many/few", manyTransactions/fewTransactions)
		measured.add("cpu-many/few", manyCPU.Seconds()/fewCPU.Seconds())
		measured.add("resident-many/few", large.ResidentMB()/small.ResidentMB())
	}
	measured.report(b)
}

// newIdleMeter returns a function that tells what the broker has cost since its last call.
func newIdleMeter(b *harness.Broker) func() (transactions float64, cpu time.Duration) {
	var (
		session  = b.Stack.PostgresConn()
		before   float64
		cpuByPID = make(map[int]time.Duration)
	)
	return func() (transactions float64, cpu time.Duration) {
		rows, _ := session.Query(b.T.Context(), `SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'ebb'`)
		pids, err := pgx.CollectRows(rows, pgx.RowTo[int])
		harness.Must(b.T, err)
		for _, pid := range append(pids, b.Cmd.Process.Pid) {
			total := cpuTime(b.T, pid)
			cpu, cpuByPID[pid] = cpu+total-cpuByPID[pid], total
		}
		var total float64
		for _, kind := range []string{"read", "write", "urgent"} {
			total += b.Metric(fmt.Sprintf("ebb_controlplane_transaction_duration_seconds_count{kind=%q}", kind))
		}
		transactions, before = total-before, total
		return transactions, cpu
	}
}

// cpuTime is what a process has used, to the nanosecond.
func cpuTime(t testing.TB, pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	if len(threads) == 0 {
		t.Skip("this benchmark needs Linux's /proc/PID/task/TID/schedstat")
	}
	for _, thread := range threads {
		text, err := os.ReadFile(thread)
		harness.Must(t, err)
		var used time.Duration
		_, err = fmt.Sscan(string(text), &used)
		harness.Must(t, err)
		total += used
	}
	return total
}
