// Package e2e checks the built ebb binary from outside, with real servers and
// stock clients.
package e2e

import (
	"testing"

	"github.com/rcrowley/go-metrics"

	"github.com/ebbstream/ebb/test/harness"
)

func TestMain(m *testing.M) {
	metrics.UseNilMetrics = true // A meter of sarama's starts a goroutine that never ends.
	harness.Main(m)
}
