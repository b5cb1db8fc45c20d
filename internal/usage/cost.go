package usage

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/adminapi"
)

const month = 30 * 24 * time.Hour

func priceGauges(p adminapi.Prices) prometheus.Collector {
	gauges := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "ebb_objectstore_price", Help: "The price that is set for a GiB of storage for a month, or for 1,000 requests.",
	}, []string{"item"})
	gauges.WithLabelValues("storage").Set(p.Storage)
	gauges.WithLabelValues("put").Set(p.Put)
	gauges.WithLabelValues("get").Set(p.Get)
	return gauges
}

// Cost estimates a month of the whole cluster, if it goes on storing so many bytes and making
// requests at its recent rate. It answers from memory.
func (m *Monitor) Cost(storedBytes int64) adminapi.Cost {
	prices := m.prices
	count, window := m.requests.recent()
	cost := adminapi.Cost{Storage: prices.OfStorage(storedBytes), Prices: prices, Window: window.Seconds()}
	if window > 0 {
		cost.PutRate, cost.GetRate = float64(count.puts)/cost.Window, float64(count.gets)/cost.Window
	}
	cost.Puts = cost.PutRate * month.Seconds() / 1000 * prices.Put
	cost.Gets = cost.GetRate * month.Seconds() / 1000 * prices.Get
	cost.Requests = cost.Puts + cost.Gets
	return cost
}
