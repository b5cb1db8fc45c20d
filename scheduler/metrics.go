package scheduler

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/jobmetrics"
	"github.com/ebbstream/ebb/internal/jobreport"
)

type metrics struct {
	workers, busyWorkers           prometheus.Gauge
	cycles, saturated, missedTicks *prometheus.CounterVec
	duration, startDelay           *prometheus.HistogramVec
	lastSuccess, paused            *prometheus.GaugeVec

	registered *jobmetrics.Set
}

func newMetrics() *metrics {
	byName := []string{"name"} // not "job", which Prometheus sets on every series
	seconds := []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}
	return &metrics{
		workers: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "ebb_scheduler_workers",
			Help: "Cycles that may run at once.",
		}),
		busyWorkers: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "ebb_scheduler_busy_workers",
			Help: "Cycles that are running.",
		}),
		cycles: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ebb_job_cycles_total",
			Help: "Cycles that have ended, by outcome.",
		}, []string{"name", "outcome"}),
		saturated: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ebb_job_saturated_cycles_total",
			Help: "Cycles that left work behind.",
		}, byName),
		missedTicks: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ebb_job_missed_ticks_total",
			Help: "Ticks that got no cycle of their own, because an earlier one was still waiting.",
		}, byName),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "ebb_job_cycle_duration_seconds",
			Help:    "How long cycles ran.",
			Buckets: seconds,
		}, byName),
		startDelay: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "ebb_job_start_delay_seconds",
			Help:    "How long after they were due cycles started.",
			Buckets: seconds,
		}, byName),
		lastSuccess: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "ebb_job_last_success_timestamp_seconds",
			Help: "Unix time at which a cycle last ended with the outcome ok; zero if none has.",
		}, byName),
		paused: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "ebb_job_paused",
			Help: "1 while the job is paused, otherwise 0.",
		}, byName),
	}
}

func (s *Scheduler) registerMetrics(registerer prometheus.Registerer) (err error) {
	m := s.metrics
	m.workers.Set(float64(s.workers))
	overdue := overdueGauge{s, prometheus.NewDesc("ebb_job_overdue_seconds",
		"For how long the job has ended no cycle, past its interval and budget or past its timeout; zero while it is paused.",
		[]string{"name"}, nil)}
	m.registered, err = jobmetrics.RegisterSet(registerer, overdue,
		m.workers, m.busyWorkers, m.cycles, m.saturated, m.missedTicks, m.duration, m.startDelay, m.lastSuccess, m.paused)
	return err
}

// retireMetrics lets a later scheduler, and later built-in jobs, take over the registry.
func (s *Scheduler) retireMetrics() {
	s.metrics.registered.Retire()
	for _, e := range s.entries {
		jobreport.Of(e.Job).Metrics.Retire()
	}
}

// overdueGauge lets one alert rule detect a stall in jobs of any interval.
type overdueGauge struct {
	scheduler *Scheduler
	desc      *prometheus.Desc
}

func (g overdueGauge) Describe(descs chan<- *prometheus.Desc) { descs <- g.desc }

func (g overdueGauge) Collect(series chan<- prometheus.Metric) {
	for _, e := range g.scheduler.entries {
		series <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, g.scheduler.status(e).Overdue.Seconds(), e.Name)
	}
}

// jobMetrics are the series of one job.
type jobMetrics struct {
	cycles                 map[outcome]prometheus.Counter
	saturated, missedTicks prometheus.Counter
	duration, startDelay   prometheus.Observer
	lastSuccess, paused    prometheus.Gauge
}

// forJob creates all of a job's series at zero, so that a rate sees their first event.
func (m *metrics) forJob(name string) jobMetrics {
	cycles := make(map[outcome]prometheus.Counter)
	for _, o := range []outcome{outcomeOK, outcomeStopped, outcomeCancelled, outcomeError, outcomePanic} {
		cycles[o] = m.cycles.WithLabelValues(name, string(o))
	}
	return jobMetrics{
		cycles:      cycles,
		saturated:   m.saturated.WithLabelValues(name),
		missedTicks: m.missedTicks.WithLabelValues(name),
		duration:    m.duration.WithLabelValues(name),
		startDelay:  m.startDelay.WithLabelValues(name),
		lastSuccess: m.lastSuccess.WithLabelValues(name),
		paused:      m.paused.WithLabelValues(name),
	}
}

func (m jobMetrics) observe(o outcome, saturated bool, took time.Duration) {
	m.cycles[o].Inc()
	m.duration.Observe(took.Seconds())
	if saturated {
		m.saturated.Inc()
	}
	if o == outcomeOK {
		m.lastSuccess.SetToCurrentTime()
	}
}
