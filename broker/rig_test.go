package broker

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/clustermarker"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// onBothStacks gives test a config for each stack, with waits of 1 ms.
func onBothStacks(t *testing.T, test func(t *testing.T, config Config)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		test(t, embeddedConfig(t))
	})
	t.Run("postgres and s3", func(t *testing.T) {
		t.Parallel()
		test(t, sharedConfig(t))
	})
}

func embeddedConfig(t *testing.T) Config {
	return Config{
		Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", DataDir: filepath.Join(t.TempDir(), "data"),
		FlushInterval: time.Millisecond, RetentionInterval: time.Millisecond, CleanerGrace: time.Millisecond,
	}
}

func sharedConfig(t *testing.T) Config {
	config := embeddedConfig(t)
	config.ControlPlane, config.ObjectStore = testenv.Postgres(t), testenv.S3(t)
	return config
}

// rig is a running broker with a client.
type rig struct {
	*Broker
	t      *testing.T
	logs   *testenv.Logs
	series *prometheus.Registry // has the broker's metrics after its shutdown too
	client *kgo.Client
	admin  *kadm.Client
}

func startRig(t *testing.T, config Config) *rig {
	t.Helper()
	r := &rig{t: t, logs: new(testenv.Logs), series: prometheus.NewRegistry()}
	config.Logger = r.logs.Logger()
	var err error
	r.Broker, err = Start(t.Context(), config)
	r.ok(err)
	t.Cleanup(func() { _ = r.Shutdown() }) // a test that cares has looked at the result
	r.series.MustRegister(r.metrics.registered...)
	r.client = r.newClient()
	r.admin = kadm.NewClient(r.client)
	return r
}

func (r *rig) newClient(options ...kgo.Opt) *kgo.Client {
	r.t.Helper()
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(r.Addr()), kgo.ProducerLinger(0), kgo.MetadataMinAge(10*time.Millisecond))...)
	r.ok(err)
	r.t.Cleanup(client.Close)
	return client
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// topic creates a topic of one partition with settings given as key, value, key, value.
func (r *rig) topic(name string, pairs ...string) {
	r.t.Helper()
	settings := map[string]*string{}
	for i := 0; i < len(pairs); i += 2 {
		settings[pairs[i]] = &pairs[i+1]
	}
	_, err := r.admin.CreateTopic(r.t.Context(), 1, 1, settings, name)
	r.ok(err)
}

func (r *rig) produce(topic, value string) (offset int64) {
	r.t.Helper()
	record, err := r.client.ProduceSync(r.t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).First()
	r.ok(err)
	return record.Offset
}

// consume reads the first n values of a topic.
func (r *rig) consume(topic string, n int) (values []string) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	consumer := r.newClient(kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond))
	defer consumer.Close()
	for len(values) < n {
		fetches := consumer.PollRecords(ctx, n-len(values))
		r.ok(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) { values = append(values, string(record.Value)) })
	}
	return values
}

func (r *rig) start(topic string) int64 {
	r.t.Helper()
	offsets, err := r.admin.ListStartOffsets(r.t.Context(), topic)
	r.ok(errors.Join(err, offsets.Error()))
	return offsets[topic][0].Offset
}

// objects counts what the store holds apart from the cluster marker.
func (r *rig) objects() (count int) {
	r.t.Helper()
	for info, err := range r.stores.objects.List(r.t.Context(), "") {
		r.ok(err)
		if info.Key != clustermarker.Key {
			count++
		}
	}
	return count
}

func (r *rig) awaitObjects(want int) {
	r.t.Helper()
	testenv.Eventually(r.t, "the store to hold what is live", func() bool { return r.objects() == want })
}

// get returns the status and the body of an HTTP endpoint.
func (r *rig) get(path string) (status int, body string) {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, "http://"+r.HTTPAddr()+path, http.NoBody)
	r.ok(err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	r.ok(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	r.ok(err)
	return response.StatusCode, string(text)
}
