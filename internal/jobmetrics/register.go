// Package jobmetrics holds the metrics code that the scheduler and the jobs
// share. They are imported by other brokers, so it depends on nothing but the
// Prometheus client.
package jobmetrics

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
)

// Register registers all of collectors or none. A nil registerer is allowed,
// and leaves them unexposed.
func Register(registerer prometheus.Registerer, collectors ...prometheus.Collector) error {
	if registerer == nil {
		return nil
	}
	for i, collector := range collectors {
		if err := registerer.Register(collector); err != nil {
			for _, registered := range collectors[:i] {
				registerer.Unregister(registered)
			}
			return fmt.Errorf("register metrics: %w", err)
		}
	}
	return nil
}
