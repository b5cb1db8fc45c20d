package catalog

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// atOnce makes n concurrent calls, and returns how many loads they cost.
func (s *slowSource) atOnce(n int, call func(i int)) (loads int) {
	before := s.loads
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() { call(i) })
	}
	callers.Wait()
	return s.loads - before
}

func topicNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("topic-", i))
	}
	return names
}

func TestAChangeUnderLoadCostsOneLoad(t *testing.T) {
	for name, notice := range map[string]func(*Catalog){
		"on this broker": (*Catalog).Invalidate,
		"on another":     func(*Catalog) { time.Sleep(maxAge) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, source *slowSource, c *Catalog) {
				names := topicNames(50)
				source.latency = 2 * time.Millisecond
				source.set(1, names...)
				source.atOnce(len(names), func(i int) { expect(t, c, named(names[i]), 1) })

				source.set(2, append(names, "new")...)
				notice(c)
				loads := source.atOnce(1000, func(i int) {
					time.Sleep(time.Duration(i/10) * maxAge / 20) // in bursts, over several version checks
					expect(t, c, named(names[i%len(names)]), 2)
				})
				if loads != 1 {
					t.Errorf("got %d loads, want 1", loads)
				}
			})
		})
	}
}

func TestConcurrentMissesShareLoads(t *testing.T) {
	for name, tt := range map[string]struct {
		call func(t *testing.T, c *Catalog, i int)
		most int
	}{
		"one topic":      {func(t *testing.T, c *Catalog, _ int) { expect(t, c, named("a"), 1) }, 1},
		"unknown topics": {func(t *testing.T, c *Catalog, i int) { expect(t, c, named(fmt.Sprint("unknown-", i%10)), 0) }, 2},
		"all topics": {func(t *testing.T, c *Catalog, _ int) {
			if all, err := c.All(t.Context()); len(all) != 2 {
				t.Errorf("got %d topics and error %v, want 2", len(all), err)
			}
		}, 1},
		"the cluster's settings": {func(t *testing.T, c *Catalog, _ int) {
			if layers, err := c.Cluster(t.Context()); layers.Cluster["version"] != "1" {
				t.Errorf("got %v and error %v", layers, err)
			}
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, source *slowSource, c *Catalog) {
				source.latency = 2 * time.Millisecond
				if loads := source.atOnce(1000, func(i int) { tt.call(t, c, i) }); loads > tt.most {
					t.Errorf("got %d loads, want at most %d", loads, tt.most)
				}
			})
		})
	}
}

func TestALoadThatBeganBeforeACreationDoesNotHideTheTopic(t *testing.T) {
	run(t, func(t *testing.T, source *slowSource, c *Catalog) {
		expect(t, c, named("a"), 1)
		source.latency = time.Millisecond
		var earlier sync.WaitGroup
		earlier.Go(func() { expect(t, c, named("c"), 0) })
		synctest.Wait()
		source.set(1, "a", "b", "c") // through another broker
		expect(t, c, named("c"), 1)
		earlier.Wait()
	})
}

func TestOnlyALimitedNumberOfTopicsInUseArePreloaded(t *testing.T) {
	run(t, func(t *testing.T, source *slowSource, c *Catalog) {
		wantAfterChange := func(cached int) {
			t.Helper()
			c.Invalidate()
			expect(t, c, named("unknown"), 0)
			if got := len(c.view.topics.byName); got != cached {
				t.Errorf("%d topics were loaded, want %d", got, cached)
			}
		}
		const partitions = maxPreloadPartitions / 2
		source.set(partitions, "a", "b", "c")
		expect(t, c, []Ref{{Name: "a"}, {Name: "b"}, {Name: "c"}}, partitions, partitions, partitions)
		wantAfterChange(2)
		wantAfterChange(0)
	})
}
