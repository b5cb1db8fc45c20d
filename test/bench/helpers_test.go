package bench

import (
	"flag"
	"slices"
	"testing"

	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/test/harness"
)

var benchScale = flag.Int("bench.scale", 1, "multiply the workload of each BenchmarkAim by this")

// samples holds what each iteration of a benchmark measured, by unit.
type samples map[string][]float64

func (s samples) add(unit string, value float64) { s[unit] = append(s[unit], value) }

// report gives each unit's median. It drops ns/op, which would count the set-up and
// the baseline too.
func (s samples) report(b *testing.B) {
	for unit, values := range s {
		sorted := slices.Sorted(slices.Values(values))
		b.ReportMetric((sorted[(len(sorted)-1)/2]+sorted[len(sorted)/2])/2, unit)
	}
	b.ReportMetric(0, "ns/op")
}

func queryInt(r harness.RawDB, query string) (n int) {
	r.Stack.T.Helper()
	harness.Must(r.Stack.T, r.Once(r.Stack.T.Context(), sqldb.Read, func(tx *sqldb.Tx) { tx.Queue(sqldb.SQL(query)).Into(&n) }))
	return n
}
