package bench

import (
	"flag"
	"math/rand/v2"
	"net/http"
	"path"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

var benchLatency = flag.Bool("bench.latency", false, "put the latency of S3 and of a database in another zone between each broker and its stores")

// The round trips to a database in another zone, and to one in another region.
const nearDatabase, farDatabase = 2 * time.Millisecond, 20 * time.Millisecond

// steadyS3 is the latency of S3 without its tail.
func steadyS3() testenv.Latency {
	return testenv.Latency{Min: 30 * time.Millisecond, Max: 100 * time.Millisecond}
}

func realS3() testenv.Latency {
	l := steadyS3()
	l.TailShare, l.TailMin, l.TailMax = 0.01, time.Second, 5*time.Second
	return l
}

// durableStack is a SharedStack whose PostgreSQL syncs its commits. With -bench.latency it is a [distantStack].
func durableStack(b *testing.B) *harness.Stack {
	if *benchLatency {
		return distantStack(b, realS3(), nearDatabase)
	}
	return loopbackStack(b)
}

// distantStack is a durable stack whose brokers reach it through proxies that delay each call.
func distantStack(b *testing.B, store testenv.Latency, database time.Duration) *harness.Stack {
	s := loopbackStack(b)
	addLatency(b, s, store, database)
	return s
}

// addLatency is for the brokers that start from now on.
func addLatency(b *testing.B, s *harness.Stack, store testenv.Latency, database time.Duration) {
	proxy := testenv.ProxyPostgres(b, s.Database)
	proxy.Delay(database)
	s.Flags = []string{"--control-plane", proxy.URL, "--object-store", delayed(b, s.Store, store)}
}

// delayed returns another URL of a bucket. The cluster marker gets no tail, as a stop that meets one logs a warning.
func delayed(b *testing.B, bucket string, latency testenv.Latency) string {
	isMarker := func(r *http.Request) bool { return path.Base(r.URL.Path) == "ebb-cluster.json" }
	steady := testenv.Latency{Min: latency.Min, Max: latency.Max}
	return testenv.ProxyS3(b, bucket,
		testenv.DelayS3(isMarker, steady.Seeded(rand.Uint64())).Wrap,
		testenv.DelayS3(func(r *http.Request) bool { return !isMarker(r) }, latency.Seeded(rand.Uint64())).Wrap)
}

func loopbackStack(b *testing.B) *harness.Stack {
	b.Setenv("EBB_TEST_FSYNC", "true")
	s := harness.SharedStack(b)
	if harness.QueryInt(b, s.PostgresConn(), `SELECT current_setting('fsync')::boolean::int`) == 0 {
		b.Fatal("a test has started PostgreSQL without fsync: run with -run '^$', or set EBB_TEST_FSYNC=true")
	}
	return s
}
