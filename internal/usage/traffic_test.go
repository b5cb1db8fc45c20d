package usage

import (
	"fmt"
	"maps"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	produced = "ebb_topic_produce_bytes_total"
	fetched  = "ebb_topic_fetch_bytes_total"
)

// series is the values of a metric by its one label.
type series map[string]float64

func scrape(t *testing.T, collector prometheus.Collector, metric string) series {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	found := series{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == metric {
				found[m.GetLabel()[0].GetValue()] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return found
}

func wantSeries(t *testing.T, collector prometheus.Collector, metric string, want series) {
	t.Helper()
	if got := scrape(t, collector, metric); !maps.Equal(got, want) {
		t.Errorf("%s is %v, want %v", metric, got, want)
	}
}

func TestAMuchBusierTopicTakesASeriesAndNoCounterFallsOrJumps(t *testing.T) {
	traffic := NewTraffic(2)
	traffic.Fetched("empty fetch", 0)
	traffic.Produced("small", 10)
	traffic.Fetched("read", 100)
	traffic.Produced("late", 15)
	traffic.rank()
	wantSeries(t, traffic, produced, series{"small": 10, "read": 0, otherLabel: 15})
	wantSeries(t, traffic, fetched, series{"small": 0, "read": 100, otherLabel: 0})

	traffic.Produced("late", 15)
	traffic.rank()
	wantSeries(t, traffic, produced, series{"late": 0, "read": 0, otherLabel: 30})
	traffic.Produced("late", 1)
	traffic.Produced("small", 2)
	wantSeries(t, traffic, produced, series{"late": 1, "read": 0, otherLabel: 32})
}

func TestATopicThatWasBusyLongAgoLosesItsSeries(t *testing.T) {
	traffic := NewTraffic(1)
	traffic.Produced("once", 1<<30)
	for range rateWindow / tickInterval {
		traffic.Produced("steady", 100)
		traffic.rank()
	}
	if got := scrape(t, traffic, produced); len(got) != 2 || got["steady"] == 0 {
		t.Errorf("got %v", got)
	}
}

func TestIdleTopicsOverTheLimitTakeNoMemory(t *testing.T) {
	for _, limit := range []int{0, 10} {
		traffic := NewTraffic(limit)
		for i := range 1000 {
			traffic.Produced(fmt.Sprint(i), 1)
		}
		traffic.rank()
		traffic.rank()
		if kept, shown := len(traffic.all()), len(scrape(t, traffic, produced)); kept != 2*limit || shown != limit+1 {
			t.Errorf("a limit of %d keeps %d topics and shows %d series", limit, kept, shown)
		}
	}
}

func TestEachByteIsCountedOnceWhileTheRankingChanges(t *testing.T) {
	traffic := NewTraffic(2)
	var clients sync.WaitGroup
	for i := range 4 {
		traffic.Produced(fmt.Sprint(i), 1)
	}
	topics := traffic.all()
	for i := range 4 {
		clients.Go(func() {
			for range 1000 {
				traffic.Produced(fmt.Sprint(i), 1)
				traffic.rank()
			}
		})
	}
	clients.Wait()
	sum := traffic.other.produced.Load()
	for _, topic := range topics {
		sum += topic.produced.Load()
	}
	if sum != 4004 {
		t.Errorf("counted %d bytes of 4004", sum)
	}
}

func TestCountingAllocatesNothing(t *testing.T) {
	traffic, names := NewTraffic(1), []string{"named", "over the limit"}
	allocations := testing.AllocsPerRun(100, func() {
		for _, name := range names {
			traffic.Produced(name, 1)
			traffic.Fetched(name, 1)
		}
	})
	if allocations != 0 {
		t.Errorf("got %v allocations", allocations)
	}
}

func BenchmarkCounting(b *testing.B) {
	traffic := NewTraffic(500)
	for b.Loop() {
		traffic.Produced("shop.orders", 1000)
	}
}
