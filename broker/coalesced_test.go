package broker

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/testenv"
)

func TestConcurrentMetadataRequestsShareTransactions(t *testing.T) {
	t.Parallel()
	const clients = 100
	config := sharedConfig(t)
	database := testenv.ProxyPostgres(t, config.ControlPlane)
	config.ControlPlane, config.Jobs = database.URL, []string{noJobs}
	r := startRig(t, config)
	connections := make([]*kgo.Broker, clients)
	for i := range connections {
		connections[i] = r.newClient().SeedBrokers()[0]
		_, err := connections[i].Request(t.Context(), kmsg.NewPtrApiVersionsRequest())
		r.ok(err)
	}
	transactions := func() (sum int) {
		for _, kind := range []string{"read", "write", "urgent"} {
			sum += r.counted("ebb_controlplane_transaction_duration_seconds", kind)
		}
		return sum
	}
	database.Delay(50 * time.Millisecond)
	for _, tt := range []struct {
		name, topic string
		create      bool
		want        error
	}{
		{"all topics", "", false, nil},
		{"an unknown topic", "unknown", false, kerr.UnknownTopicOrPartition},
		{"a topic that is created for them", "new", true, nil},
	} {
		before := transactions()
		var callers sync.WaitGroup
		for _, connection := range connections {
			callers.Go(func() {
				req := kmsg.NewPtrMetadataRequest()
				if req.AllowAutoTopicCreation = tt.create; tt.topic != "" {
					req.Topics = []kmsg.MetadataRequestTopic{{Topic: &tt.topic}}
				}
				resp, err := req.RequestWith(t.Context(), connection)
				if err == nil && tt.topic != "" {
					err = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
				}
				if !errors.Is(err, tt.want) {
					t.Errorf("%s: got %v, want %v", tt.name, err, tt.want)
				}
			})
		}
		callers.Wait()
		// Any query that is not shared costs one for each client.
		got := transactions() - before
		t.Logf("%s: %d transactions", tt.name, got)
		if got >= clients {
			t.Errorf("%s: %d clients cost %d transactions", tt.name, clients, got)
		}
	}
	database.Delay(0)
}
