package e2e

import (
	"log/slog"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const (
	shortGrace = "--shutdown-grace=300ms"
	// stopTimeout is the short grace and the 2 s that may follow it, with room for a
	// busy machine. It is below the default grace and every timeout of a job, so
	// none of those can be what ended the wait.
	stopTimeout = 8 * time.Second
)

// stopStuck stops a broker that has the short grace and a job that can't finish.
func stopStuck(t *testing.T, b *harness.Broker, job string) {
	t.Helper()
	b.Signal(syscall.SIGTERM)
	select {
	case <-b.Exited:
	case <-time.After(stopTimeout):
		t.Fatal("the broker outlives its grace")
	}
	b.WantExit(0)
	harness.WantText(t, b.Logged(slog.LevelWarn), "grace", job)
}

// startWithStuckCleaner returns a broker whose cleaner waits for a store that has stopped answering.
func startWithStuckCleaner(t *testing.T, flags ...string) *harness.Broker {
	t.Helper()
	s := harness.SharedStack(t)
	store := s.ProxyStore()
	b := s.Start(flags...)
	b.Write("orders", "one")
	hung := store.HoldReplies(isDelete)
	b.DeleteTopic("orders")
	harness.Await(t, "the delete", hung)
	store.HoldReplies(func(*http.Request) bool { return true })
	return b
}

func TestShutdownOutlastsAStoreThatNeverAnswers(t *testing.T) {
	t.Parallel()
	stopStuck(t, startWithStuckCleaner(t, shortGrace), "cleaner")
}

func TestShutdownOutlastsADatabaseThatNeverAnswers(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	database := s.ProxyDatabase()
	b := s.Start(shortGrace, "--jobs=retention,cleaner") // one for each worker
	b.Write("orders", "one")
	database.Freeze()
	b.AwaitMetric("ebb_scheduler_busy_workers", 2)
	stopStuck(t, b, "retention")
}

func TestShutdownCancelsQueriesThatWaitForALock(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b := s.Start(shortGrace)
	holder, observer := s.PostgresConn(), s.PostgresConn()
	_, err := holder.Exec(t.Context(), "BEGIN; LOCK TABLE objects")
	harness.Must(t, err)
	const queries = `SELECT count(*) FROM pg_stat_activity
		WHERE datname = current_database() AND application_name = 'ebb' AND state <> 'idle'`
	// Others read the table too, and some of them give up as soon as the broker stops.
	const claims = queries + " AND query LIKE '%SELECT id, nonce, size, delete_after FROM objects%'"
	testenv.Eventually(t, "the cleaner's claim to wait for the lock", func() bool {
		return harness.QueryInt(t, observer, claims+" AND wait_event_type = 'Lock'") > 0
	})

	stopStuck(t, b, "cleaner")
	// A server does not notice a closed connection while it waits for a lock. There
	// is no waiting here, or the lock timeout would do the broker's work.
	harness.WantEqual(t, "queries waiting at the exit", harness.QueryInt(t, observer, queries+" AND wait_event_type = 'Lock'"), 0)
	testenv.Eventually(t, "the broker's transactions to end", func() bool { return harness.QueryInt(t, observer, queries) == 0 })
}

func TestSecondSignalExitsAtOnce(t *testing.T) {
	t.Parallel()
	b := startWithStuckCleaner(t, "--shutdown-grace=1h")
	b.Signal(syscall.SIGTERM)
	testenv.Eventually(t, "the broker to turn unready", func() bool {
		status, _, _ := b.Get("/readyz")
		return status != http.StatusOK
	})
	b.Signal(syscall.SIGINT)
	b.WantExit(1)
}
