package torture

import (
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	_ "modernc.org/sqlite"             // the driver "sqlite"

	"github.com/ebbstream/ebb/internal/certs/certstest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

var (
	tortureSeed   = flag.Uint64("torture.seed", 1, "the first seed of the torture test")
	tortureSeeds  = flag.Uint64("torture.seeds", 1, "how many seeds to run")
	tortureFaults = flag.Int("torture.faults", 4, "faults for each broker and seed")
)

// TestTorture runs clients against brokers that suffer one fault after another,
// and then judges what the clients saw. A seed fixes each broker's faults, but
// not how they fall between the clients' requests.
func TestTorture(t *testing.T) {
	t.Parallel()
	for seed := *tortureSeed; seed < *tortureSeed+*tortureSeeds; seed++ {
		for name, build := range map[string]func(*testing.T) *cluster{"cluster": newSharedCluster, "embedded": newEmbeddedCluster} {
			t.Run(fmt.Sprintf("%s/%d", name, seed), func(t *testing.T) {
				t.Parallel()
				build(t).run(seed)
			})
		}
	}
}

// cluster is the brokers of one run, and what can be done to them.
type cluster struct {
	t      *testing.T
	stack  *harness.Stack
	nodes  []*node
	faults []fault
	tables *sql.DB // the control plane, by no proxy
	freed  freedObjects
	risen  sync.Map // the feature series that have been seen above 0
	steps  singletonSteps

	certificate certstest.Pair // of the secure listeners
	calm        atomic.Bool    // whether the store has lost its long tail

	crashing sync.Mutex                  // held while the database is down
	postgres *testenv.ReplicatedPostgres // nil on the embedded stack
}

const tortureTTL = 4 * time.Second

// Short enough for a fault to outlast them.
var tortureFlags = []string{
	"--upload-ttl=" + tortureTTL.String(), "--cleaner-grace=500ms", "--flush-interval=20ms", "--shutdown-grace=3s", "--merge-delay=300ms",
	"--group-session-timeout=6s", "--group-heartbeat-interval=1s",
}

func newSharedCluster(t *testing.T) *cluster {
	c := &cluster{t: t, stack: &harness.Stack{T: t, Store: testenv.S3(t)}, faults: append(processFaults(), storageFaults()...), certificate: certstest.New(t, "ebb")}
	c.postgres = testenv.ReplicatePostgres(t)
	c.postgres.SetSynchronous(true)
	c.stack.Database = c.postgres.Proxy.URL
	c.tables = openTables(c.stack)
	for range 3 {
		n := c.addNode()
		n.database, n.store = testenv.ProxyPostgres(t, c.stack.Database), &faultyStore{usual: n.applyFewLate}
		n.flags = append(n.flags, "--control-plane", n.database.URL, "--object-store", testenv.ProxyS3(t, c.stack.Store, n.store.wrap))
	}
	return c
}

func newEmbeddedCluster(t *testing.T) *cluster {
	c := &cluster{t: t, stack: harness.EmbeddedStack(t), faults: processFaults(), certificate: certstest.New(t, "ebb")}
	c.tables = openTables(c.stack)
	c.addNode()
	return c
}

// openTables opens the control plane so that it can be written beside a running broker.
func openTables(s *harness.Stack) *sql.DB {
	driver, dsn := "pgx", s.DSN()
	if s.Database == "" {
		driver, dsn = "sqlite", "file:"+dsn+"?_pragma=busy_timeout(10000)"
	}
	tables, err := sql.Open(driver, dsn)
	harness.Must(s.T, err)
	s.T.Cleanup(func() { tables.Close() })
	return tables
}

func (c *cluster) run(seed uint64) {
	c.tables.SetMaxIdleConns(0)          // a crash of the database would leave them broken
	harness.Ebb("version").Succeeds(c.t) // building ebb is no part of a start
	for i, n := range c.nodes {
		n.embeds = (seed+uint64(i))%3 != 0
		n.start()
	}
	c.stack.MarkerKey = c.stack.Keys()[0]
	clients := startTortureClients(c, seed)

	var injectors sync.WaitGroup
	defer injectors.Wait() // if the failover ends the test
	fired := make([][]string, len(c.nodes))
	for i, n := range c.nodes {
		injectors.Go(func() { fired[i] = n.injectFaults(rand.New(rand.NewPCG(seed, uint64(i))), *tortureFaults) })
	}
	failovers := c.failOver(rand.New(rand.NewPCG(seed, 99)))
	injectors.Wait()
	clients.awaitExercised()
	c.calm.Store(true)
	clients.finish()
	clients.table.awaitCompacted()
	c.awaitMergedAndErased()

	// What is read now comes from the store, and from no cache.
	for _, n := range c.nodes {
		n.terminate()
		n.start()
	}
	clients.readAll()
	clients.table.check()
	clients.transactions.check()
	clients.undo.check()
	violations := clients.history.violations()
	for _, violation := range violations[:min(len(violations), 10)] {
		c.t.Error(violation)
	}
	faults := slices.Concat(append(fired, failovers)...)
	c.t.Logf("%d violations in %s, %s, and %s, with at least %d objects freed under %d faults: %s",
		len(violations), clients.history.summary(), clients.undo.summary(), clients.transactions.ledger.summary(), c.freed.count(), len(faults), strings.Join(faults, ", "))
	if len(violations) > 0 {
		return
	}

	harness.Ebb("check", "--deep", "--admin", c.nodes[0].admin()).Succeeds(c.t)
	clients.deleteTopics()
	c.awaitNothingLeft()
	for _, n := range c.nodes {
		n.terminate()
	}
	c.steps.check(c.t)
}

// awaitFreed waits until the cleaner has deleted an object that held records.
func (c *cluster) awaitFreed() {
	if c.freed.count() == 0 {
		c.endLeases() // a merger that was killed holds on to its sources
	}
	testenv.Eventually(c.t, "a committed object to be deleted", func() bool {
		c.freed.look(c.tables)
		return c.freed.count() > 0
	})
}

// awaitMergedAndErased waits until the merger's sources are gone, with every byte that has a deadline.
func (c *cluster) awaitMergedAndErased() {
	testenv.Eventually(c.t, "merged objects to replace the others", func() bool {
		c.hurryDeletes()
		// The sources wait for the cluster marker, which is otherwise written only every 10 s.
		_, err := c.tables.Exec(`UPDATE counters SET value = 1 WHERE name = 'token_wanted'`)
		harness.Must(c.t, err)
		var left, joined int
		harness.Must(c.t, c.tables.QueryRow(`
			SELECT (SELECT count(*) FROM objects WHERE erase_by IS NOT NULL), (SELECT count(*) FROM objects WHERE merge_tier > 0)`).Scan(&left, &joined))
		return left == 0 && joined > 0
	})
}

// endLeases saves the minute for which a dead cleaner, merger or compactor keeps its lease, and takes
// that of a live one from under it.
func (c *cluster) endLeases() {
	// The database may be down.
	_, _ = c.tables.Exec(`UPDATE objects SET leased_until = 0 WHERE leased_until > 0`)
	_, _ = c.tables.Exec(`UPDATE compactions SET leased_until = 0 WHERE leased_until > 0`)
	c.hurryDeletes()
}

// hurryDeletes lets a requeued object still wait for half the upload TTL, in which its upload may finish.
func (c *cluster) hurryDeletes() {
	_, _ = c.tables.Exec(`UPDATE releases SET held_until = 0`)
	_, _ = c.tables.Exec(`UPDATE objects SET delete_after = 0 WHERE state = 'condemned'`)
	_, _ = c.tables.Exec(`UPDATE objects SET delete_after = $1 WHERE state = 'requeued' AND delete_after > $1`,
		time.Now().Add(tortureTTL/2).UnixMilli())
}

// closeMarker saves a lone broker the 20 s for which it watches the marker after a
// crash. The faults come faster than that, so its cleaner would never be tried.
func (c *cluster) closeMarker() {
	_, err := c.tables.Exec(`UPDATE marker_tokens SET closed = true`)
	harness.Must(c.t, err)
	if c.stack.ReadMarker().Closed {
		return
	}
	store := c.stack.OpenStore()
	data, err := store.Get(c.t.Context(), c.stack.MarkerKey, 0, 1<<10)
	harness.Must(c.t, err)
	harness.Must(c.t, store.Put(c.t.Context(), c.stack.MarkerKey, append([]byte(`{"closed":true,`), data[1:]...)))
}

func (c *cluster) awaitNothingLeft() {
	c.endLeases()
	_, err := c.tables.Exec(`UPDATE undo_topics SET ends_at = $1`, time.Now().UnixMilli())
	harness.Must(c.t, err)
	for _, table := range []string{
		"topics", "policies", "logs", "extents", "delayed", "producers", "offsets", "dedupe_ids", "dropped_topics",
		"purges", "releases", "rescans", "objects", "manifests", "compactions", "transaction_logs", "transaction_offsets", "aborted_ranges",
		"undo_topics", "undo_trims",
		"(SELECT sum(objects) + sum(stored_bytes) + sum(live_bytes) + sum(dead_bytes) + sum(delayed) + sum(undo_bytes) AS n FROM totals) AS t WHERE n <> 0",
	} {
		testenv.Eventually(c.t, "no row to be left in "+table, func() bool {
			var rows int
			harness.Must(c.t, c.tables.QueryRow("SELECT count(*) FROM "+table).Scan(&rows))
			return rows == 0
		})
	}
	if left := c.stack.DataKeys(); len(left) > 0 {
		c.t.Errorf("the objects %q were leaked", left)
	}
}
