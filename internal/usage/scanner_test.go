package usage

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/internal/reports"
)

const (
	stored = "ebb_topic_stored_bytes"
	lag    = "ebb_group_lag_records"
)

// cluster has topics and groups of the same names and figures, and gives one for each step.
type cluster struct {
	mu      sync.Mutex
	rows    []figure
	failure error
	delay   time.Duration // of a step
	scans   int
}

func (c *cluster) with(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func (c *cluster) step(ctx context.Context, after int64) (row figure, next int64, err error) {
	var delay time.Duration
	c.with(func() { row, next, err, delay = c.rows[after], (after+1)%int64(len(c.rows)), c.failure, c.delay })
	if !sleep(ctx, delay) {
		err = ctx.Err()
	}
	return row, next, err
}

func (c *cluster) scanner(t *testing.T, maxTopics, maxGroups int) *scanner {
	topics := func(ctx context.Context, after int64, _ int) ([]reports.TopicSize, int64, error) {
		if after == 0 {
			c.with(func() { c.scans++ })
		}
		row, next, err := c.step(ctx, after)
		return []reports.TopicSize{{Name: row.name, Bytes: row.value}}, next, err
	}
	groups := func(ctx context.Context, after int64, _ int) ([]reports.GroupLag, int64, error) {
		row, next, err := c.step(ctx, after)
		return []reports.GroupLag{{Name: row.name, Lag: row.value}}, next, err
	}
	s := newScanner(topics, groups, NewTraffic(maxTopics), maxGroups)
	t.Cleanup(s.close)
	return s
}

func (c *cluster) wantScans(t *testing.T, want int) {
	t.Helper()
	synctest.Wait()
	c.with(func() {
		if c.scans != want {
			t.Errorf("got %d scans, want %d", c.scans, want)
		}
	})
}

func TestTheLargestKeepTheirSeriesAndTheRestAreSummed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{rows: []figure{{"small", 1}, {"tie-b", 20}, {"large", 300}, {"tie-a", 20}}}
		s := c.scanner(t, 2, 0)
		wantSeries(t, s, stored, series{"large": 300, "tie-a": 20, otherLabel: 21})
		wantSeries(t, s, lag, series{otherLabel: 341})
	})
}

func TestNoNameOfAGroupFailsTheScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{rows: []figure{{otherLabel, 1}, {"", 2}, {"\xff", 4}, {"\"}\n\\é", 8}, {"again", 16}, {"again", 32}}}
		wantSeries(t, c.scanner(t, 0, 10), lag, series{"\"}\n\\é": 8, "again": 32, otherLabel: 3})
	})
}

func TestOnlyACompleteScanEndsTheSeriesOfADeletedTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{rows: []figure{{"kept", 1}, {"gone", 2}}}
		s := c.scanner(t, 2, 2)
		s.traffic.Produced("kept", 1)
		s.traffic.Produced("gone", 2)
		wantSeries(t, s, stored, series{"kept": 1, "gone": 2, otherLabel: 0})

		c.with(func() { c.rows, c.failure = c.rows[:1], errors.New("away") })
		time.Sleep(minRescanDelay)
		c.wantScans(t, 2)
		wantSeries(t, s, stored, series{})
		wantSeries(t, s.traffic, produced, series{"kept": 1, "gone": 2, otherLabel: 0})

		c.with(func() { c.failure = nil })
		time.Sleep(minRescanDelay)
		c.wantScans(t, 3)
		wantSeries(t, s, stored, series{"kept": 1, otherLabel: 0})
		s.traffic.Produced("new", 4)
		wantSeries(t, s.traffic, produced, series{"kept": 1, "new": 4, otherLabel: 0})
	})
}

func TestScansRunOnlyWhileScrapedAndNoMoreOftenForMoreScrapes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{rows: []figure{{"t", 1}}}
		s := c.scanner(t, 1, 1)
		time.Sleep(time.Hour)
		c.wantScans(t, 0)
		for range 10 {
			scrape(t, s, stored)
		}
		c.wantScans(t, 1)
		time.Sleep(time.Hour)
		c.wantScans(t, 1+int(scanIdleTTL/minRescanDelay))

		c.with(func() { c.rows[0].value = 2 })
		wantSeries(t, s, stored, series{"t": 2, otherLabel: 0})
	})
}

func TestASlowScanDelaysOnlyTheFirstScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const took = firstScanWait + 200*time.Millisecond
		c := &cluster{rows: []figure{{"t", 1}}, delay: took / 2}
		s, began := c.scanner(t, 1, 1), time.Now()
		wantSeries(t, s, stored, series{})
		wantSeries(t, s, stored, series{})
		if waited := time.Since(began); waited != firstScanWait {
			t.Errorf("two scrapes took %v", waited)
		}
		time.Sleep(time.Second)
		wantSeries(t, s, stored, series{"t": 1, otherLabel: 0})
	})
}

func TestTheNextScanWaitsByTheCostOfTheLast(t *testing.T) {
	for took, delay := range map[time.Duration]time.Duration{time.Second: 50 * time.Second, 4 * time.Second: maxRescanDelay} {
		synctest.Test(t, func(t *testing.T) {
			c := &cluster{rows: []figure{{"t", 1}}, delay: took / 2}
			scrape(t, c.scanner(t, 1, 1), stored)
			time.Sleep(delay - time.Millisecond)
			c.wantScans(t, 1)
			time.Sleep(time.Millisecond)
			c.wantScans(t, 2)
		})
	}
}
