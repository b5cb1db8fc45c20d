package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/settings"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// slowSource is a control plane whose answers are read at once but take latency to
// arrive. The tests of package kafka run the catalog on the real one.
type slowSource struct {
	mu            sync.Mutex
	latency       time.Duration
	err           error
	version       int64
	topics        []meta.Topic
	checks, loads int
}

func (s *slowSource) query(ctx context.Context, count *int) (int64, []meta.Topic, error) {
	s.mu.Lock()
	*count++
	version, topics, latency, err := s.version, slices.Clone(s.topics), s.latency, s.err
	s.mu.Unlock()
	select {
	case <-time.After(latency):
		return version, topics, err
	case <-ctx.Done():
		return 0, nil, ctx.Err()
	}
}

func (s *slowSource) CatalogVersion(ctx context.Context) (int64, error) {
	version, _, err := s.query(ctx, &s.checks)
	return version, err
}

func (s *slowSource) ClusterLayers(ctx context.Context) (settings.Layers, error) {
	version, _, err := s.query(ctx, &s.loads)
	return settings.Layers{Cluster: map[string]string{"version": fmt.Sprint(version)}}, err
}

func (s *slowSource) List(ctx context.Context) ([]meta.Topic, error) {
	_, topics, err := s.query(ctx, &s.loads)
	return topics, err
}

func (s *slowSource) Find(ctx context.Context, names []string, ids []meta.UUID) ([]meta.Topic, error) {
	topics, err := s.List(ctx)
	return slices.DeleteFunc(topics, func(t meta.Topic) bool {
		return !slices.Contains(names, t.Name) && !slices.Contains(ids, t.UUID)
	}), err
}

// set replaces the topics with ones of those names, whose ids count from 1.
func (s *slowSource) set(partitions int, names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	s.topics = nil
	for i, name := range names {
		s.topics = append(s.topics, meta.Topic{Name: name, UUID: meta.UUID{byte(i + 1)}, Logs: make([]meta.LogID, partitions)})
	}
}

func run(t *testing.T, test func(*testing.T, *slowSource, *Catalog)) {
	synctest.Test(t, func(t *testing.T) {
		source := &slowSource{}
		source.set(1, "a", "b")
		test(t, source, New(source))
	})
}

// expect checks how many partitions each ref is found with, 0 for not at all.
func expect(t *testing.T, c *Catalog, refs []Ref, want ...int) {
	t.Helper()
	topics, err := c.Find(t.Context(), refs)
	got := make([]int, len(topics))
	for i, topic := range topics {
		if topic != nil {
			got[i] = len(topic.Logs)
		}
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got partitions %v and error %v, want %v", got, err, want)
	}
}

func (s *slowSource) expectQueries(t *testing.T, checks, loads int) {
	t.Helper()
	if s.checks != checks || s.loads != loads {
		t.Errorf("got %d checks and %d loads, want %d and %d", s.checks, s.loads, checks, loads)
	}
}

func refresh(t *testing.T, c *Catalog) {
	t.Helper()
	if err := c.Refresh(t.Context()); err != nil {
		t.Error(err)
	}
}

func named(name string) []Ref { return []Ref{{Name: name}} }

func TestMissesShareOneQueryAndHitsNeedNone(t *testing.T) {
	run(t, func(t *testing.T, source *slowSource, c *Catalog) {
		expect(t, c, []Ref{{Name: "a"}, {ID: meta.UUID{2}}, {Name: "c"}}, 1, 1, 0)
		expect(t, c, []Ref{{ID: meta.UUID{1}}, {Name: "b"}, {Name: "not\x00a name"}}, 1, 1, 0)
		source.expectQueries(t, 1, 1)
		time.Sleep(maxAge)
		expect(t, c, named("a"), 1)
		source.expectQueries(t, 2, 1)
	})
}

func TestNewTopicsAndPartitionsAreFoundAtOnce(t *testing.T) {
	run(t, func(t *testing.T, source *slowSource, c *Catalog) {
		expect(t, c, []Ref{{Name: "a"}, {Name: "c"}}, 1, 0)
		source.set(2, "a", "b", "c")
		expect(t, c, []Ref{{Name: "a", Partitions: 2}, {Name: "c"}}, 2, 2)
	})
}

func TestChangeIsSeenAfterAWhileOrOnRequest(t *testing.T) {
	for name, trigger := range map[string]func(*testing.T, *Catalog){
		"age":        func(*testing.T, *Catalog) { time.Sleep(maxAge) },
		"invalidate": func(_ *testing.T, c *Catalog) { c.Invalidate() },
		"refresh":    refresh,
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, source *slowSource, c *Catalog) {
				state := func() string {
					all, listErr := c.All(t.Context())
					layers, err := c.Cluster(t.Context())
					return fmt.Sprintf("%d topics at %s, %v", len(all), layers.Cluster["version"], errors.Join(listErr, err))
				}
				before := state()
				source.set(1)
				if got := state(); got != before {
					t.Errorf("got %s, want %s from memory", got, before)
				}
				trigger(t, c)
				if got, want := state(), "0 topics at 2, <nil>"; got != want {
					t.Errorf("got %s, want %s", got, want)
				}
				expect(t, c, named("a"), 0)
			})
		})
	}
}

func TestRefreshesMergeButNeverJoinAnOlderCheck(t *testing.T) {
	run(t, func(t *testing.T, source *slowSource, c *Catalog) {
		expect(t, c, named("a"), 1)
		source.latency = time.Millisecond
		var wg sync.WaitGroup
		wg.Go(func() { refresh(t, c) })
		synctest.Wait() // that check has read the old version
		source.set(2, "a")
		for range 10 {
			wg.Go(func() {
				refresh(t, c)
				expect(t, c, named("a"), 2)
			})
		}
		wg.Wait()
		if source.checks != 3 {
			t.Errorf("got %d checks, want the first two and one shared by the rest", source.checks)
		}
	})
}

func TestLoadThatBeganBeforeAnInvalidationIsNotCached(t *testing.T) {
	run(t, func(t *testing.T, source *slowSource, c *Catalog) {
		expect(t, c, named("b"), 1)
		source.latency = time.Millisecond
		var wg sync.WaitGroup
		wg.Go(func() { expect(t, c, named("a"), 1) })
		synctest.Wait()
		source.set(1)
		c.Invalidate()
		wg.Wait()
		expect(t, c, named("a"), 0)
	})
}

func TestOutageServesCachedTopicsAndFailsMisses(t *testing.T) {
	for name, fail := range map[string]func(*slowSource){
		"down": func(s *slowSource) { s.err = errors.New("down") },
		"hung": func(s *slowSource) { s.latency = time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, source *slowSource, c *Catalog) {
				expect(t, c, named("a"), 1)
				fail(source)
				time.Sleep(maxAge)
				expect(t, c, named("a"), 1)
				if _, err := c.Find(t.Context(), named("b")); err == nil {
					t.Error("a miss gave no error")
				}
				source.expectQueries(t, 2, 2)
				if c.Refresh(t.Context()) == nil {
					t.Error("Refresh gave no error")
				}
			})
		})
	}
}

func TestViewIsBoundedButResultsAreComplete(t *testing.T) {
	run(t, func(t *testing.T, source *slowSource, c *Catalog) {
		source.set(1, "a", "b", "c", "d")
		c.capacity = 2 * topicSize(&source.topics[0])
		expect(t, c, []Ref{{Name: "a"}, {Name: "b"}, {Name: "c"}, {Name: "d"}}, 1, 1, 1, 1)
		if all, err := c.All(t.Context()); len(all) != 4 {
			t.Errorf("got %d topics and error %v, want 4", len(all), err)
		}
		if kept := c.view.topics; len(kept.byName) != 2 || len(kept.byID) != 2 || c.view.all != nil {
			t.Errorf("the view keeps %d names, %d ids and a list of %d, want 2, 2 and none", len(kept.byName), len(kept.byID), len(c.view.all))
		}
	})
}
