package usage

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ebbstream/ebb/internal/reports"
)

const (
	// scanStepRows is about how many rows of the control plane one transaction reads.
	scanStepRows = 20_000
	// The next scan waits rescanDelayFactor times as long as the last one took, so that scans
	// use a small share of one connection however large the cluster is.
	rescanDelayFactor = 50
	minRescanDelay    = 5 * time.Second
	maxRescanDelay    = 2 * time.Minute
	// scanIdleTTL is how long scans go on without a scrape.
	scanIdleTTL = 5 * time.Minute
	// firstScanWait is how long the scrape that starts the scans waits for the first.
	firstScanWait = 5 * time.Second
)

// step is [reports.Reports.TopicSizes] or its like.
type step[Row any] func(ctx context.Context, after int64, limit int) (rows []Row, next int64, err error)

// scanner is a collector of the cluster's largest topics and slowest groups. It reads them in the
// background, and only while it is scraped, so that idle partitions cost nothing otherwise.
type scanner struct {
	topics    step[reports.TopicSize]
	groups    step[reports.GroupLag]
	traffic   *Traffic
	maxGroups int

	stored, lag *prometheus.Desc

	open     context.Context
	cancel   context.CancelFunc // is called under mu
	scanning sync.WaitGroup

	mu        sync.Mutex
	scrapedAt time.Time
	firstScan <-chan struct{} // is closed once that needs no more waiting for; nil while no scans run
	// latest is empty after a failure, so that one broker's old figures can't hide the others' new ones.
	latest []prometheus.Metric
}

// newScanner names as many topics as traffic does, and tells that of the deleted ones.
func newScanner(topics step[reports.TopicSize], groups step[reports.GroupLag], traffic *Traffic, maxGroups int) *scanner {
	s := &scanner{
		topics: topics, groups: groups, traffic: traffic, maxGroups: maxGroups,
		stored: prometheus.NewDesc("ebb_topic_stored_bytes", "Bytes of a topic's readable batches, in the whole cluster.", []string{"topic"}, nil),
		lag:    prometheus.NewDesc("ebb_group_lag_records", "Records of its topics that a group has not committed, in the whole cluster.", []string{"group"}, nil),
	}
	s.open, s.cancel = context.WithCancel(context.Background())
	return s
}

// Describe implements [prometheus.Collector].
func (s *scanner) Describe(descs chan<- *prometheus.Desc) {
	descs <- s.stored
	descs <- s.lag
}

// Collect implements [prometheus.Collector].
func (s *scanner) Collect(metrics chan<- prometheus.Metric) {
	<-s.keepScanning()
	s.mu.Lock()
	latest := s.latest
	s.mu.Unlock()
	for _, metric := range latest {
		metrics <- metric
	}
}

// keepScanning starts the scans unless they run, and returns what a scrape waits for.
func (s *scanner) keepScanning() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scrapedAt = time.Now()
	if s.open.Err() != nil {
		return s.open.Done()
	}
	if s.firstScan == nil {
		first, scanned := context.WithTimeout(s.open, firstScanWait)
		s.firstScan = first.Done()
		s.scanning.Go(func() { s.run(scanned) })
	}
	return s.firstScan
}

func (s *scanner) run(scanned func()) {
	for {
		began := time.Now()
		latest, _ := s.scan() // the membership reports an outage
		s.mu.Lock()
		s.latest = latest
		s.mu.Unlock()
		scanned()
		delay := min(max(rescanDelayFactor*time.Since(began), minRescanDelay), maxRescanDelay)
		if !sleep(s.open, delay) || s.endIfIdle() {
			return
		}
	}
}

func (s *scanner) endIfIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := time.Since(s.scrapedAt) > scanIdleTTL
	if idle {
		s.firstScan, s.latest = nil, nil
	}
	return idle
}

func (s *scanner) scan() ([]prometheus.Metric, error) {
	// A topic that had traffic before the scan, and that the scan does not find, has been deleted.
	unseen := map[string]bool{}
	for _, topic := range s.traffic.all() {
		unseen[topic.name] = true
	}
	topics, err := largest(s.open, s.topics, s.traffic.limit, func(t reports.TopicSize) figure {
		delete(unseen, t.Name)
		return figure{t.Name, t.Bytes}
	})
	if err != nil {
		return nil, err
	}
	for name := range unseen {
		s.traffic.forget(name)
	}
	groups, err := largest(s.open, s.groups, s.maxGroups, func(g reports.GroupLag) figure { return figure{g.Name, g.Lag} })
	if err != nil {
		return nil, err
	}
	return append(gauges(s.stored, topics), gauges(s.lag, groups)...), nil
}

func (s *scanner) close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.scanning.Wait()
}

// figure is the size of a topic or the lag of a group.
type figure struct {
	name  string
	value int64
}

// largest returns the limit largest figures of all rows, and then the sum of the rest.
func largest[Row any](ctx context.Context, read step[Row], limit int, figureOf func(Row) figure) ([]figure, error) {
	var (
		top   []figure
		other = figure{name: otherLabel}
	)
	for after := int64(0); ; {
		bounded, cancel := context.WithTimeout(ctx, queryTimeout)
		rows, next, err := read(bounded, after, scanStepRows)
		cancel()
		if err != nil {
			return nil, err
		}
		// Two series of one name would fail the whole scrape. A name comes again if
		// it is deleted and created between two steps, and a group can have any name.
		found := make(map[string]int64, len(top)+len(rows))
		for _, f := range top {
			found[f.name] = f.value
		}
		for _, row := range rows {
			if f := figureOf(row); f.name == otherLabel || f.name == "" {
				other.value += f.value
			} else {
				found[f.name] = f.value
			}
		}
		top = top[:0]
		for name, value := range found {
			top = append(top, figure{name, value})
		}
		// Ties go by name, so that all brokers name the same ones.
		slices.SortFunc(top, func(a, b figure) int { return cmp.Or(cmp.Compare(b.value, a.value), strings.Compare(a.name, b.name)) })
		kept := min(limit, len(top))
		for _, f := range top[kept:] {
			other.value += f.value
		}
		top = top[:kept]
		if next == 0 {
			return append(top, other), nil
		}
		after = next
	}
}

func gauges(desc *prometheus.Desc, figures []figure) (metrics []prometheus.Metric) {
	for _, f := range figures {
		// The names are checked when they are stored, but a database can be edited.
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(f.value), f.name); err == nil {
			metrics = append(metrics, metric)
		}
	}
	return metrics
}
