package kafka

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/quota"
)

// metrics has every series from the start, so that a request looks up no label.
type metrics struct {
	apis                           map[kmsg.Key]apiMetrics
	connections                    prometheus.Gauge
	producedRecords, producedBytes prometheus.Counter
	fetchedBytes                   prometheus.Counter
	throttled                      [quota.Fetch + 1]prometheus.Counter
}

type apiMetrics struct {
	duration             prometheus.Observer
	refused, unavailable prometheus.Counter
}

func newMetrics(apis map[kmsg.Key]api, registerer prometheus.Registerer) *metrics {
	with := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	m := &metrics{
		apis:            make(map[kmsg.Key]apiMetrics, len(apis)),
		connections:     with.NewGauge(prometheus.GaugeOpts{Name: "ebb_kafka_connections", Help: "Open connections of Kafka clients."}),
		producedRecords: counter("ebb_produce_records_total", "Records of the batches that were produced with success."),
		producedBytes:   counter("ebb_produce_bytes_total", "Bytes of the batches that were produced with success, as they were sent."),
		fetchedBytes:    counter("ebb_fetch_bytes_total", "Bytes of the batches in answers to fetches."),
	}
	throttled := with.NewCounterVec(prometheus.CounterOpts{
		Name: "ebb_quota_throttle_seconds_total", Help: "Time for which connections were paused because their clients were over a quota.",
	}, []string{"operation"})
	for direction := range m.throttled {
		m.throttled[direction] = throttled.WithLabelValues(quota.Direction(direction).String())
	}
	duration := with.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "ebb_kafka_request_duration_seconds",
		Help:    "Time from the arrival of a request until its answer was ready.",
		Buckets: []float64{.001, .005, .025, .1, .25, .5, 1, 2.5, 10, 30}, // few, as each API has them all
	}, []string{"api"})
	failures := with.NewCounterVec(prometheus.CounterOpts{
		Name: "ebb_kafka_errors_total",
		Help: "Partitions and other items of requests that were refused, or failed because storage was unavailable.",
	}, []string{"api", "cause"})
	for key := range apis {
		name := key.Name()
		m.apis[key] = apiMetrics{
			duration.WithLabelValues(name), failures.WithLabelValues(name, "refused"), failures.WithLabelValues(name, "unavailable"),
		}
	}
	return m
}

// finished takes a nil response for a request that gets none.
func (m *metrics) finished(key kmsg.Key, arrived time.Time, response kmsg.Response) {
	m.apis[key].duration.Observe(time.Since(arrived).Seconds())
	if fetch, ok := response.(*fetchResponse); ok {
		m.fetchedBytes.Add(float64(fetch.recordBytes()))
	}
}

// failed counts an error, unless it only follows from an earlier one or from a client's
// disconnect.
func (m *metrics) failed(request kmsg.Request, err error) {
	switch api := m.apis[kmsg.Key(request.Key())]; {
	case knownCode(err) != nil:
		api.refused.Inc()
	case isOutage(err):
		api.unavailable.Inc()
	}
}
