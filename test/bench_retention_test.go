package test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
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
				session := s.session()
				size := count(b, session, `SELECT pg_total_relation_size('extents')`)
				s.timeSQL(`CREATE TABLE bare (LIKE extents INCLUDING ALL); INSERT INTO bare SELECT * FROM extents`)
				s.settle()
				floor := s.timeSQL(fmt.Sprint(`DELETE FROM bare WHERE last_offset < `, h.expired*recordsPerExtent))
				s.timeSQL(`DROP TABLE bare`)
				s.settle()

				broker := s.start("--jobs=retention")
				for index := s.rawIndex(); !index.drained(); {
					time.Sleep(100 * time.Millisecond)
				}
				broker.awaitMetric(retentionCycles, broker.metric(retentionCycles)+1) // the last may still be running
				inCycles := broker.metric(`ebb_job_cycle_duration_seconds_sum{name="retention"}`)
				measured.add("resident-MB", broker.residentMB())
				broker.stop()
				wantEqual(b, "extents left", count(b, session, `SELECT count(*) FROM extents`), h.partitions*(h.objects-h.expired))
				wantEqual(b, "dead objects", count(b, session, `SELECT count(*) FROM objects WHERE refs = 0`), h.expired)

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

// drained reports whether retention has nothing left to do.
func (r rawIndex) drained() bool {
	return r.count(`SELECT count(*) FROM (SELECT 1 FROM logs WHERE due_at <= now_ms() UNION ALL SELECT 1 FROM purges LIMIT 1) AS work`) == 0
}

// BenchmarkAimProduceDuringDrain has a producer write at a fixed rate: with retention
// paused, and then while it drains a million extents.
func BenchmarkAimProduceDuringDrain(b *testing.B) {
	run := func(b *testing.B, create func() *stack) {
		measured := samples{}
		for b.Loop() {
			s := create()
			setUp := s.start()
			setUp.createTopic("orders", 1)
			setUp.jobsCommand("pause", "retention").succeeds(b)
			setUp.stop()
			flushes{topic: "old", partitions: 100, objects: 10_000 * *benchScale, expired: 10_000 * *benchScale}.write(s)

			broker, index := s.start("--flush-interval=25ms", "--retention-interval=30s", "--cleaner-grace=1m"), s.rawIndex()
			calm := broker.pacedLatencies(func(since time.Duration) bool { return since > 4*time.Second })
			began := time.Now()
			broker.jobsCommand("resume", "retention").succeeds(b)
			draining := broker.pacedLatencies(func(time.Duration) bool { return index.drained() })
			measured.add("drain-s", time.Since(began).Seconds())
			measured.add("resident-MB", broker.residentMB())
			broker.stop()

			measured.add("quiet-p99-ms", p99Millis(calm))
			measured.add("drain-p99-ms", p99Millis(draining))
			measured.add("drain/quiet", p99Millis(draining)/p99Millis(calm))
		}
		measured.report(b)
	}
	b.Run("embedded", func(b *testing.B) { run(b, func() *stack { return embeddedStack(b) }) })
	b.Run("postgres+s3", func(b *testing.B) { run(b, func() *stack { return durableStack(b) }) })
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
	small, large := few.start(), many.start()
	meters := []func() (float64, time.Duration){small.idleMeter(), large.idleMeter()}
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
		measured.add("resident-many/few", large.residentMB()/small.residentMB())
	}
	measured.report(b)
}

// idleMeter returns a function that tells what the broker has cost since its last call.
func (b *broker) idleMeter() func() (transactions float64, cpu time.Duration) {
	var (
		session  = b.stack.session()
		before   float64
		cpuByPID = make(map[int]time.Duration)
	)
	return func() (transactions float64, cpu time.Duration) {
		rows, _ := session.Query(b.t.Context(), `SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'ebb'`)
		pids, err := pgx.CollectRows(rows, pgx.RowTo[int])
		must(b.t, err)
		for _, pid := range append(pids, b.cmd.Process.Pid) {
			total := cpuTime(b.t, pid)
			cpu, cpuByPID[pid] = cpu+total-cpuByPID[pid], total
		}
		var total float64
		for _, kind := range []string{"read", "write", "urgent"} {
			total += b.metric(fmt.Sprintf("ebb_controlplane_transaction_duration_seconds_count{kind=%q}", kind))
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
		must(t, err)
		var used time.Duration
		_, err = fmt.Sscan(string(text), &used)
		must(t, err)
		total += used
	}
	return total
}
