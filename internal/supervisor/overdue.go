package supervisor

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// overdue is how much later than its interval and budget allow j's next cycle is
// in ending. The caller holds the supervisor's lock.
func (j *supervised) overdue(now time.Time) time.Duration {
	return max(now.Sub(j.quietSince)-j.Interval, j.Budget) - j.Budget
}

// overdueGauge lets one alert rule tell a stall in jobs of any interval.
func (s *Supervisor) overdueGauge(j *supervised) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "ebb_job_overdue_seconds",
		Help:        "For how long past its interval and budget the job has ended no cycle; zero while the cluster has paused it.",
		ConstLabels: prometheus.Labels{"name": j.Name},
	}, func() float64 {
		s.mu.Lock()
		defer s.mu.Unlock()
		if _, paused := s.cluster.Pauses[j.Name]; paused {
			return 0
		}
		return j.overdue(time.Now()).Seconds()
	})
}
