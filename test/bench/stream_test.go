package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// The load of the data path's benchmarks, whichever broker takes it.
const (
	streamTopic      = "stream"
	streamPartitions = 16
	streamRecordSize = 1 << 10
	recordsPerMiB    = 1 << 20 / streamRecordSize
)

// kfakeVariable makes the test binary a broker.
const kfakeVariable = "SERVE_KFAKE"

// serveKfake prints the address of franz-go's in-memory broker, and never returns.
func serveKfake() {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cluster.ListenAddrs()[0])
	select {}
}

// startKfake gives kfake a process of its own, as Ebb has.
func startKfake(b *testing.B) (address string) {
	self, err := os.Executable()
	harness.Must(b, err)
	p := harness.Command{Program: self}.WithEnv(kfakeVariable + "=true").Start(b)
	testenv.Eventually(b, "kfake's address", func() bool { return strings.HasSuffix(p.Stdout.String(), "\n") })
	return strings.TrimSpace(p.Stdout.String())
}

// startWithDefaults is start without the flags that hurry a broker for tests.
func startWithDefaults(s *harness.Stack) *harness.Broker { return startProgramWithDefaults(s, "") }

// startProgramWithDefaults takes the path of another build of ebb.
func startProgramWithDefaults(s *harness.Stack, program string) *harness.Broker {
	serve := harness.Ebb(append([]string{"serve", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--log-format=json"}, s.Flags...)...)
	serve.Program = program
	return s.StartAs(serve)
}

// stream is one franz-go client of one broker. It has the default settings, which
// include idempotence, but buffers enough to span a flush and does not compress.
type stream struct {
	b      *testing.B
	client *kgo.Client
}

// newStream returns a client that the caller closes.
func newStream(b *testing.B, address string, options ...kgo.Opt) stream {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(address), kgo.DefaultProduceTopic(streamTopic),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(64 * recordsPerMiB),
	}, options...)...)
	harness.Must(b, err)
	return stream{b, client}
}

// newTopicStream also creates the topic.
func newTopicStream(b *testing.B, address string, options ...kgo.Opt) stream {
	s := newStream(b, address, options...)
	_, err := kadm.NewClient(s.client).CreateTopic(harness.Context(b), streamPartitions, -1, nil, streamTopic)
	harness.Must(b, err)
	return s
}

func (s stream) close() { s.client.Close() }

// produce returns once so many MiB of values are acknowledged.
func (s stream) produce(mib int) error {
	value := make([]byte, streamRecordSize)
	_, _ = rand.Read(value) // never fails
	first := kgo.AbortingFirstErrPromise(s.client)
	for range mib * recordsPerMiB {
		s.client.Produce(s.b.Context(), &kgo.Record{Value: value}, first.Promise())
	}
	return first.Err()
}

// consume returns once the next so many MiB of values have come, and no more.
func (s stream) consume(mib int) error {
	left := mib * recordsPerMiB
	for left > 0 {
		ctx, cancel := context.WithTimeout(s.b.Context(), harness.WaitTimeout)
		fetches := s.client.PollFetches(ctx)
		cancel()
		if err := fetches.Err(); err != nil {
			return err
		}
		left -= fetches.NumRecords()
	}
	if left < 0 {
		return fmt.Errorf("%d records too many", -left)
	}
	return nil
}

// timed returns the seconds that move takes over so many MiB.
func timed(b *testing.B, mib int, move func(mib int) error) float64 {
	b.Helper()
	began := time.Now()
	harness.Must(b, move(mib))
	return time.Since(began).Seconds()
}

// addRates notes the speeds of Ebb and of its baseline, and their ratio.
func (s samples) addRates(mib int, ebbSeconds float64, baseline string, baselineSeconds float64) {
	s.add("ebb-MiB/s", float64(mib)/ebbSeconds)
	s.add(baseline+"-MiB/s", float64(mib)/baselineSeconds)
	s.add("ebb/"+baseline, baselineSeconds/ebbSeconds)
}
