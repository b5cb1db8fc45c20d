// Package compat checks what docs/compatibility.md says of Kafka clients. 'make compat'
// runs the tests named TestCompat. Those that need clients in other languages run only there.
package compat

import (
	"log"
	"os"
	"testing"

	"github.com/rcrowley/go-metrics"

	"github.com/ebbstream/ebb/test/harness"
)

func TestMain(m *testing.M) {
	metrics.UseNilMetrics = true // A meter of sarama's starts a goroutine that never ends.
	if name := os.Getenv(goClientVariable); name != "" {
		log.Fatal(runGoClient(name))
	}
	harness.Main(m)
}
