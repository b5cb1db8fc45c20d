package supervisor

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// overdue is the time since j's last cycle ended, minus its interval and budget, and at
// least 0. The caller holds the supervisor's lock.
func (j *supervised) overdue(now time.Time) time.Duration {
	return max(now.Sub(j.idleSince)-j.Interval, j.Budget) - j.Budget
}

// overdueGauge lets one alert rule detect a stall in jobs of any interval.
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
