package kafka

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ebbstream/ebb/internal/jobmetrics/metricstest"
	"github.com/ebbstream/ebb/internal/usage"
)

func TestMetricsTellStoredFromRefusedAndFailed(t *testing.T) {
	registry := prometheus.NewRegistry()
	b := start(t, func(cfg *setup) { cfg.Registerer = registry })
	topic, c, batch := b.topic("t", 1), b.dial(), records(3)
	c.mustProduce(topic, batch)
	c.fetch(fetchRequest(12, topic, 0))
	wantCode(t, c.produce(produceRequest(9, topic, nil)).ErrorCode, kerr.InvalidRecord)
	wantCode(t, c.fetch(fetchRequest(12, topic, 99)).ErrorCode, kerr.OffsetOutOfRange)
	metricstest.Expect(t, registry, "ebb_kafka_connections", 1)

	held, release := b.holdUploads()
	doomed := produceRequest(9, topic, batch)
	c.send(doomed)
	<-held
	release(errors.New("disk on fire"))
	wantCode(t, c.produced(doomed).ErrorCode, kerr.KafkaStorageError)
	must(t, c.Close())
	b.awaitConnections(0)

	for series, want := range map[string]int{
		`ebb_kafka_connections`:     0,
		`ebb_produce_records_total`: 3,
		`ebb_produce_bytes_total`:   len(batch),
		`ebb_fetch_bytes_total`:     len(batch),

		`ebb_kafka_request_duration_seconds_count{api="Produce"}`:   3,
		`ebb_kafka_request_duration_seconds_count{api="Fetch"}`:     2,
		`ebb_kafka_request_duration_seconds_count{api="Heartbeat"}`: 0,
		`ebb_kafka_errors_total{api="Produce",cause="refused"}`:     1,
		`ebb_kafka_errors_total{api="Produce",cause="unavailable"}`: 1,
		`ebb_kafka_errors_total{api="Fetch",cause="refused"}`:       1,
		`ebb_kafka_errors_total{api="Fetch",cause="unavailable"}`:   0,
	} {
		metricstest.Expect(t, registry, series, float64(want))
	}
}

func TestAnInvalidRecordIsLoggedOnceWithItsCauseAtAnyAcks(t *testing.T) {
	for _, acks := range []int16{-1, 0, 1} {
		b := start(t)
		bad := produceRequest(13, b.topic("orders", 1), nil) // this version has only the topic's id
		bad.Acks = acks
		for range 2 {
			if c := b.dial(); acks == 0 {
				c.send(bad)
				c.expectEOF()
			} else {
				wantCode(t, c.produce(bad).ErrorCode, kerr.InvalidRecord)
			}
		}
		equal(t, "lines", len(b.logs.Find(slog.LevelInfo, "INVALID_RECORD", "no batch", "topic=orders partition=0")), 1)
	}
}

func TestATopicsBytesAreCountedByItsNameInEachKindOfFetch(t *testing.T) {
	registry, traffic := prometheus.NewRegistry(), usage.NewTraffic(10)
	registry.MustRegister(traffic)
	b := start(t, func(cfg *setup) { cfg.Traffic = traffic })
	topic, c, batch := b.topic("t", 1), b.dial(), records(3)
	session := c.openSession(topic, 1)
	wantCode(t, c.produce(produceRequest(13, topic, batch)).ErrorCode, nil) // this version has only the topic's id
	wantCode(t, c.produce(produceRequest(9, topic, nil)).ErrorCode, kerr.InvalidRecord)
	c.resume(session, 1)
	c.fetch(fetchRequest(12, topic, 0))
	c.fetch(fetchRequest(13, topic, 0))
	metricstest.Expect(t, registry, `ebb_topic_produce_bytes_total{topic="t"}`, float64(len(batch)))
	metricstest.Expect(t, registry, `ebb_topic_fetch_bytes_total{topic="t"}`, float64(3*len(batch)))
}
