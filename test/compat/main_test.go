// Package compat checks what docs/compatibility.md says of Kafka clients. The tests
// named TestCompat need clients in other languages, and run only in 'make compat'.
package compat

import (
	"testing"

	"github.com/rcrowley/go-metrics"

	"github.com/ebbstream/ebb/test/harness"
)

func TestMain(m *testing.M) {
	metrics.UseNilMetrics = true // A meter of sarama's starts a goroutine that never ends.
	harness.Main(m)
}
