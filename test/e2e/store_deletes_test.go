package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

const failedCleanerCycles = `ebb_job_cycles_total{name="cleaner",outcome="error"}`

func TestKeyThatFailsEveryBulkDeleteStaysAloneAndIsNamed(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	b := s.Start()
	b.Write("orders", slices.Repeat([]string{"value"}, 12)...)
	b.Stop()

	bad := s.DataKeys()[5]
	fault := testenv.RefuseS3(testenv.DeletesInBulk(bad), http.StatusBadRequest, "MalformedXML")
	b = s.Start(faultyStoreFlag(s, fault), "--job-interval=cleaner=50ms")
	b.DeleteTopic("orders")
	testenv.Eventually(t, "all other objects to go", func() bool { return slices.Equal(s.DataKeys(), []string{bad}) })
	testenv.Eventually(t, "the key to be named", func() bool { return strings.Contains(b.JobsCommand("list").Succeeds(t), bad) })

	fault.SetEnabled(false)
	s.AwaitOnlyMarker()
}

func TestCleanerBacksOffFromSlowDownWhileUploadsGoOn(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	// The SDK numbers its attempts, so this counts the cleaner's calls.
	calls := testenv.RewriteS3(func(r *http.Request) bool {
		return isDelete(r) && strings.Contains(r.Header.Get("Amz-Sdk-Request"), "attempt=1")
	}, func(*http.Request) {})
	throttle := testenv.RefuseS3(isDelete, http.StatusServiceUnavailable, "SlowDown")
	b := s.Start(faultyStoreFlag(s, calls, throttle), "--job-interval=cleaner=20ms")
	b.Write("old", "value")
	b.DeleteTopic("old")

	b.AwaitMetric(failedCleanerCycles, 30)
	if n := calls.Fired(); n == 0 || n > 15 {
		t.Errorf("30 cycles made %d delete calls", n)
	}
	b.Write("new", "value")
	harness.WantEqual(t, "failed uploads", b.Metric(`ebb_objectstore_errors_total{operation="put"}`), 0)

	throttle.SetEnabled(false)
	b.DeleteTopic("new")
	s.AwaitOnlyMarker()
}
