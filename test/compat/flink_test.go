package compat

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/test/harness"
)

// latestCheckpoint returns the path of the last complete checkpoint of any job, or "". Their numbers go on
// from one job to the next that restores it.
func latestCheckpoint(t *testing.T, dir string) (path string) {
	complete, err := filepath.Glob(filepath.Join(dir, "*", "chk-*", "_metadata"))
	harness.Must(t, err)
	latest := 0
	for _, file := range complete {
		var number int
		_, err := fmt.Sscanf(filepath.Base(filepath.Dir(file)), "chk-%d", &number)
		if harness.Must(t, err); number > latest {
			latest, path = number, file
		}
	}
	return path
}

func startWordCounts(t *testing.T, brokers, naming, checkpoints string) *harness.Process {
	java := flinkJava.main(t, "WordCounts")
	java.Args = append(java.Args, brokers, naming,
		"execution.checkpointing.interval=1s", "execution.checkpointing.dir=file://"+checkpoints,
		"execution.checkpointing.externalized-checkpoint-retention=RETAIN_ON_CANCELLATION", "io.tmp.dirs="+t.TempDir(),
		"rest.bind-address=127.0.0.1", "jobmanager.bind-host=127.0.0.1", "taskmanager.bind-host=127.0.0.1")
	if path := latestCheckpoint(t, checkpoints); path != "" {
		java.Args = append(java.Args, "execution.state-recovery.path=file://"+path)
	}
	java.Args = slices.Insert(java.Args, 0, "-Djava.io.tmpdir="+t.TempDir()) // a killed Flink leaves files there
	return java.Start(t)
}

// With INCREMENTING the sink finds what it left open by the epoch of each id, and with POOLING it lists the transactions.
func TestCompatFlinkCountsExactlyAcrossRestartsFromCheckpoints(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	for _, naming := range []string{"INCREMENTING", "POOLING"} {
		t.Run(naming, func(t *testing.T) {
			brokers, checkpoints := startCrashingPair(t), t.TempDir()
			brokers[0].RunConfig("set --cluster transaction.max.timeout.ms=3600000")
			brokers[0].CreateTopic("words", 3)
			brokers[0].CreateTopic("counts", 3)
			var (
				write, random = writeThrough(brokers), rand.New(rand.NewPCG(1, 2))
				counts        = map[string]int{}
				want          []string
			)
			job := &transactionalJob{brokers: brokers, output: "counts"}
			job.start = func() *harness.Process { return startWordCounts(t, brokers.addresses(), naming, checkpoints) }
			job.feed = func() {
				var records []*kgo.Record
				for range 5 {
					word := fmt.Sprint("word-", random.IntN(20))
					counts[word]++
					want = append(want, fmt.Sprint(word, " ", counts[word]))
					records = append(records, &kgo.Record{Topic: "words", Key: []byte(word), Value: []byte(word)})
				}
				write(records...)
			}
			job.runUnderKills(2, func() string {
				var got []string
				for _, r := range readToEnd(brokers[0], job.output) {
					got = append(got, string(r.Value))
				}
				return fmt.Sprint(slices.Sorted(slices.Values(got)))
			}, func() string { return fmt.Sprint(slices.Sorted(slices.Values(want))) })
		})
	}
}
