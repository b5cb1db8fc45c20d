// Package differential sends the same requests to Apache Kafka and to Ebb, and compares the
// answers field by field. A difference fails the test unless it is in [knownDifferences].
//
// These are not compared:
//   - the values of ids, ports and append times, though each must be used consistently;
//   - the order of entries that have a key, and how partitions are grouped under topics;
//   - the text of an error message. Where Kafka explains an error, Ebb must too;
//   - the incomplete batch with which Kafka may end a partition's records.
//
// To cover another API, add a row to [generators]. Once `make compat` has installed Kafka, this runs
// other requests:
//
//	EBB_COMPAT=true go test ./test/differential -v -timeout 1h -seed 7 -requests 500000 -stack postgres+s3
package differential

import (
	"flag"
	"os"
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var (
	seedFlag     = flag.Uint64("seed", 1, "seed of the first random sequence; each further one takes the next")
	requestsFlag = flag.Int("requests", 100_000, "least number of random requests; half as many more are sent under random ACLs")
	stackFlag    = flag.String("stack", "embedded", "Ebb's stores: embedded or postgres+s3")
	historyFlag  = flag.Int("history", 30, "how many earlier requests a failure prints")
)

func onlyInCompat(t *testing.T) {
	if os.Getenv("EBB_COMPAT") != "true" {
		t.Skip("this runs in 'make compat'")
	}
}

// newStack returns the stores that -stack names.
func newStack(t *testing.T) *harness.Stack {
	start := map[string]func(testing.TB) *harness.Stack{"embedded": harness.EmbeddedStack, "postgres+s3": harness.SharedStack}[*stackFlag]
	if start == nil {
		t.Fatalf("-stack is %q, want embedded or postgres+s3", *stackFlag)
	}
	return start(t)
}
