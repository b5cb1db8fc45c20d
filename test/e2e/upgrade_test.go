package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// nextMigration adds to a table that every commit and every fetch uses.
const nextMigration = `ALTER TABLE logs ADD COLUMN tier integer NOT NULL DEFAULT 0;
CREATE TABLE tiers (id {{.Serial32}}, name text NOT NULL);
`

// nextRelease returns a function that builds ebb, once, from the same sources and
// one more migration.
func nextRelease(t *testing.T) func() (path string, err error) {
	t.Helper()
	dir := t.TempDir()
	script, overlay := filepath.Join(dir, "next.sql"), filepath.Join(dir, "overlay.json")
	added, err := filepath.Abs("../../internal/schema/migrations/9999_next.sql")
	harness.Must(t, err)
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {added: script}})
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(script, []byte(nextMigration), 0o600))
	harness.Must(t, os.WriteFile(overlay, replace, 0o600))
	// With the flags of the other binary, most packages come from the build cache.
	path, race := harness.Binary(t)+"-next", strconv.FormatBool(strings.HasSuffix(harness.Binary(t), "-race"))
	return sync.OnceValues(func() (string, error) {
		output, err := exec.Command("go", "build", "-race="+race, "-buildvcs=false", "-overlay", overlay, "-o", path, "../../cmd/ebb").CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("build the next release: %w\n%s", err, output)
		}
		return path, nil
	})
}

// startRelease is start for a binary of choice.
func startRelease(s *harness.Stack, program string) *harness.Broker {
	s.T.Helper()
	serve := s.ServeCommand()
	serve.Program = program
	return s.StartAs(serve)
}

// countThrough writes the numbers from 0 on and reads them back, until finish is
// called. That checks that each came once and in order.
func countThrough(t *testing.T, producer, consumer *kgo.Client) (read *atomic.Int64, finish func()) {
	var (
		written  atomic.Int64
		enough   atomic.Bool
		writing  sync.WaitGroup
		reading  sync.WaitGroup
		ctx, end = context.WithCancel(t.Context())
	)
	read = new(atomic.Int64)
	t.Cleanup(func() { end(); writing.Wait(); reading.Wait() })
	writing.Go(func() {
		for ; !enough.Load() && ctx.Err() == nil; written.Add(1) {
			record := kgo.StringRecord(strconv.FormatInt(written.Load(), 10))
			if err := producer.ProduceSync(ctx, record).FirstErr(); err != nil && ctx.Err() == nil {
				t.Errorf("produce: %v", err)
				return
			}
		}
	})
	reading.Go(func() {
		for fetches := consumer.PollFetches(ctx); ctx.Err() == nil; fetches = consumer.PollFetches(ctx) {
			if err := fetches.Err(); err != nil {
				t.Errorf("consume: %v", err)
			}
			fetches.EachRecord(func(r *kgo.Record) {
				harness.WantEqual(t, "record", string(r.Value), strconv.FormatInt(read.Add(1)-1, 10))
			})
		}
	})
	return read, func() {
		enough.Store(true)
		writing.Wait()
		testenv.Eventually(t, "all records to be read", func() bool { return read.Load() == written.Load() })
		end()
	}
}

func TestAClusterRollsAcrossAMigrationAndBackUnderLoad(t *testing.T) {
	buildNext := nextRelease(t)
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		next, err := buildNext()
		harness.Must(t, err)
		rollAcrossMigration(t, s, next)
	})
}

func rollAcrossMigration(t *testing.T, s *harness.Stack, next string) {
	brokers := []*harness.Broker{s.Start()}
	brokers[0].CreateTopic("numbers", 1)
	var board stableAddress
	client := func(options ...kgo.Opt) *kgo.Client { return board.client(brokers[0], options...) }
	if s.Database != "" { // clients find the next broker by themselves
		brokers = append(brokers, s.Start())
		client = func(options ...kgo.Opt) *kgo.Client {
			return brokers[0].Client(append(options, kgo.MetadataMinAge(100*time.Millisecond))...)
		}
	}
	producer, consumer := client(kgo.DefaultProduceTopic("numbers"), kgo.StopProducerOnDataLossDetected()), client(kgo.ConsumeTopics("numbers"))
	read, finish := countThrough(t, producer, consumer)
	flows := func() {
		t.Helper()
		goal := read.Load() + 10
		testenv.Eventually(t, "records to flow", func() bool { return read.Load() >= goal })
	}

	flows()
	for _, release := range []string{next, harness.Binary(t)} {
		for i, old := range brokers {
			old.Stop()
			brokers[i] = startRelease(s, release)
			board.to.Store(brokers[i])
			harness.Must(t, errors.Join(producer.UpdateSeedBrokers(brokers[i].Kafka), consumer.UpdateSeedBrokers(brokers[i].Kafka)))
			flows()
		}
		execSQL(s, "SELECT tier FROM logs")
	}
	finish()
	auditCommand(brokers[0], "check", "--deep").Succeeds(t)
	for _, b := range brokers {
		b.Stop()
	}

	// What a release records whose migration leaves the earlier ones behind.
	execSQL(s, "UPDATE schema_versions SET oldest_user = version")
	s.ServeCommand().Fails(t, 1, "needs a release that knows version", "upgrade Ebb")
	restoreCommand(s).Fails(t, 1, "upgrade Ebb")
	startRelease(s, next).Stop()
}
