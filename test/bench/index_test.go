package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/test/harness"
)

// flushes describes the index that a topic has after many of them, each of which took ten
// records of every partition. It is written in bulk, in the order that commits would.
type flushes struct {
	topic               string
	partitions, objects int
	expired             int // the oldest objects, which are past the default retention
}

const recordsPerExtent, bytesPerExtent = 10, 1000

// write creates the topic. No broker need be running.
func (h flushes) write(s *harness.Stack) meta.Topic {
	plane := openControlPlane(s)
	defer plane.Close() // or its sessions would count as an idle broker's
	topic, err := plane.Topics.Create(s.T.Context(), meta.NewTopic{Name: h.topic, Partitions: h.partitions})
	harness.Must(s.T, err)

	const (
		serial = `WITH RECURSIVE serial(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM serial WHERE n + 1 < $1) `
		days   = 24 * 3600 * 1000
	)
	index, firstObject := s.OpenRawDB(), int64(topic.ID)<<32
	defer index.Close()
	index.Exec(serial+`
		INSERT INTO objects (id, nonce, size, refs, state) SELECT CAST($2 AS bigint) + n, n, CAST($3 AS integer), CAST($4 AS integer), 'committed' FROM serial`,
		h.objects, firstObject, h.partitions*bytesPerExtent, h.partitions)
	index.Exec(serial+`
		INSERT INTO extents (log_id, last_offset, records, end_position, object_id, object_position, size, appended_at, max_time, log_append_time, dropped)
		SELECT $3 + n % $2, (n / $2 + 1) * $6 - 1, $6, (n / $2 + 1) * CAST($7 AS bigint), CAST($4 AS bigint) + n / $2, n % $2 * $7, $7,
		       now_ms() - CASE WHEN n / $2 < $5 THEN CAST($8 AS bigint) ELSE 0 END, 0, false, ''
		FROM serial`,
		h.partitions*h.objects, h.partitions, topic.Logs[0], firstObject, h.expired, recordsPerExtent, bytesPerExtent, 8*days)
	index.Exec(`UPDATE logs SET end_offset = $2, end_position = $3, appended_at = now_ms(), due_at = now_ms() + $4 WHERE topic_id = $1`,
		topic.ID, h.objects*recordsPerExtent, h.objects*bytesPerExtent, 7*days*int64(1-min(h.expired, 1)))
	vacuumAndCheckpoint(s)
	return topic
}

// openControlPlane opens the stack's database as a broker does.
func openControlPlane(s *harness.Stack) *metastore.Store {
	plane, err := metastore.Open(s.T.Context(), metastore.Config{DSN: s.DSN()})
	harness.Must(s.T, err)
	s.T.Cleanup(func() { plane.Close() })
	return plane
}

// vacuumAndCheckpoint does the work that a load leaves to PostgreSQL, which would otherwise fall
// into a measurement.
func vacuumAndCheckpoint(s *harness.Stack) {
	if s.Database != "" {
		timeSQL(s, `VACUUM ANALYZE`)
		timeSQL(s, `CHECKPOINT`)
	}
}

func timeSQL(s *harness.Stack, statement string) time.Duration {
	session := s.PostgresConn()
	defer session.Close(s.T.Context())
	began := time.Now()
	_, err := session.Exec(s.T.Context(), statement)
	harness.Must(s.T, err)
	return time.Since(began)
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

// BenchmarkAimCommit commits objects with a batch of an idempotent producer for each
// partition. The floor inserts the same rows into a copy of extents, in turn with it.
func BenchmarkAimCommit(b *testing.B) {
	for _, partitions := range []int{100, 1000} {
		b.Run(fmt.Sprint("partitions=", partitions), func(b *testing.B) {
			measured := samples{}
			for b.Loop() {
				commit, floor := timeCommits(durableStack(b), partitions, 100**benchScale)
				measured.add("commit-ms", millis(commit))
				measured.add("floor-ms", millis(floor))
				measured.add("commit/floor", commit.Seconds()/floor.Seconds())
			}
			measured.report(b)
		})
	}
}

func timeCommits(s *harness.Stack, partitions, objects int) (commit, floor time.Duration) {
	t, ctx, plane, session := s.T, s.T.Context(), openControlPlane(s), s.PostgresConn()
	topic, err := plane.Topics.Create(ctx, meta.NewTopic{Name: "orders", Partitions: partitions})
	harness.Must(t, err)
	producer, err := plane.Cluster.NewProducerID(ctx)
	harness.Must(t, err)
	timeSQL(s, `CREATE TABLE bare (LIKE extents INCLUDING ALL)`)

	var commits, floors []time.Duration
	for round := range int32(objects) {
		batches := idempotentBatches(topic, producer, round)
		object, err := plane.Objects.Reserve(ctx, time.Minute)
		harness.Must(t, err)
		began := time.Now()
		committed, err := plane.Objects.Commit(ctx, object, partitions*bytesPerExtent, batches)
		commits = append(commits, time.Since(began))
		harness.Must(t, err)
		harness.WantEqual(t, "extents", len(committed.Extents), partitions)

		var logs, lasts, positions []int64
		for _, e := range committed.Extents {
			logs, lasts, positions = append(logs, int64(e.Log)), append(lasts, e.LastOffset), append(positions, int64(e.Position))
		}
		began = time.Now()
		_, err = session.Exec(ctx, `
			INSERT INTO bare (log_id, last_offset, object_position, records, end_position, object_id, size, appended_at, max_time, log_append_time, dropped)
			SELECT *, 10, 0, 0, 1000, 0, 0, false, '' FROM unnest($1::bigint[], $2::bigint[], $3::bigint[])`, logs, lasts, positions)
		floors = append(floors, time.Since(began))
		harness.Must(t, err)
	}
	return median(commits), median(floors)
}

// idempotentBatches is a producer's batch for each partition, in one of its flushes.
func idempotentBatches(topic meta.Topic, producer int64, round int32) []meta.Batch {
	batches := make([]meta.Batch, len(topic.Logs))
	for i, log := range topic.Logs {
		batches[i] = meta.Batch{
			Log: log, Position: int32(i) * bytesPerExtent, Size: bytesPerExtent, Records: recordsPerExtent,
			ProducerID: producer, BaseSequence: round * recordsPerExtent,
		}
	}
	return batches
}

// BenchmarkAimDeepTrim moves the start of a shallow log and of a deep one, in turn,
// by a twentieth of each at a time.
func BenchmarkAimDeepTrim(b *testing.B) {
	const steps = 20
	s, measured := durableStack(b), samples{}
	plane, ctx := openControlPlane(s), b.Context()
	depths := []int{10_000, 1_000_000 * *benchScale}
	var topics []meta.Topic
	for _, depth := range depths {
		topics = append(topics, flushes{topic: fmt.Sprint("depth-", depth), partitions: 1, objects: depth}.write(s))
	}
	for b.Loop() {
		timeSQL(s, `UPDATE logs SET start_offset = 0, start_position = 0`) // nothing has purged them
		var took [2][]time.Duration
		for left := steps - 1; left > 0; left-- {
			for i, topic := range topics {
				limit := settings.Change{Key: "retention.bytes", Value: fmt.Sprint(depths[i] / steps * left * bytesPerExtent)}
				harness.Must(b, plane.Topics.Configure(ctx, meta.Policy{Topic: topic.ID}, meta.Update{Changes: []settings.Change{limit}}))
				_, err := plane.Retention.MarkDue(ctx, 10)
				harness.Must(b, err)

				began := time.Now()
				trimmed, err := plane.Retention.Trim(ctx, topic.Logs, 0)
				took[i] = append(took[i], time.Since(began))
				harness.Must(b, err)
				harness.WantEqual(b, "logs trimmed", len(trimmed), 1)
			}
		}
		shallow, deep := median(took[0]), median(took[1])
		measured.add("shallow-ms", millis(shallow))
		measured.add("deep-ms", millis(deep))
		measured.add("deep/shallow", deep.Seconds()/shallow.Seconds())
	}
	measured.report(b)
}
