package s3store

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore/internal/storetest"
)

func TestWritersOfOneKeyOutlastALimitOfOneWritePerSecond(t *testing.T) {
	t.Parallel()
	limit := testenv.OneWritePerSecond()
	store := open(t, testenv.ProxyS3(t, testenv.S3(t), limit.Wrap))
	storetest.Fill(t, store, "key", "key", "key", "key")
	limit.WantFired(t)
}

func TestWaitAfterA429EndsWithItsContext(t *testing.T) {
	t.Parallel()
	limit := testenv.RefuseS3(testenv.IsPut, http.StatusTooManyRequests, "TooManyRequests")
	store := open(t, testenv.ProxyS3(t, testenv.S3(t), limit.Wrap))
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- store.Put(ctx, "key", nil) }()
	testenv.Eventually(t, "a refusal", func() bool { return limit.Fired() > 0 })
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Errorf("Put: %v", err)
	}
}

func TestTransientErrorsAreRetried(t *testing.T) {
	once := func() func(*http.Request) bool { return testenv.FirstN(1, testenv.IsPut) }
	for name, fault := range map[string]*testenv.S3Fault{
		"408":              testenv.RefuseS3(once(), 408, "Timeout"),
		"BadDigest":        testenv.RefuseS3(once(), 400, "BadDigest"),
		"IncompleteBody":   testenv.RefuseS3(once(), 400, "IncompleteBody"),
		"ClientDisconnect": testenv.RefuseS3(once(), 400, "ClientDisconnect"),
		"OperationAborted": testenv.RefuseS3(once(), 409, "OperationAborted"),
		"SlowDownWrite":    testenv.RefuseS3(once(), 503, "SlowDownWrite"),
		"a lost reply":     testenv.CutS3(once(), -1),
	} {
		t.Run(name, func(t *testing.T) {
			wantWorking(t, open(t, testenv.ProxyS3(t, testenv.S3(t), fault.Wrap)))
			fault.WantFired(t)
		})
	}
}

func TestThrottledSingleDeletesStop(t *testing.T) {
	for code, status := range map[string]int{"SlowDown": 503, "TooManyRequests": 429} {
		noBulk := testenv.RefuseS3(testenv.IsBulkDelete, 501, "NotImplemented")
		throttle := testenv.RefuseS3(testenv.AnyRequest, status, code)
		store := open(t, testenv.ProxyS3(t, testenv.S3(t), noBulk.Wrap, throttle.Wrap))
		_, err := store.Delete(t.Context(), storetest.Keys(1000))
		if errorCode(err) != code || throttle.Fired() >= 1000 {
			t.Errorf("Delete sent %d requests, and gave %v; want it to stop at %s", throttle.Fired(), err, code)
		}
	}
}

func TestSilentHTTP2ConnectionIsReplacedWithinACall(t *testing.T) {
	http1 := testenv.RefuseS3(func(r *http.Request) bool { return r.ProtoMajor != 2 }, 400, "WantHTTP2")
	proxy := testenv.ProxyS3WithTLS(t, testenv.S3(t), true, http1.Wrap)
	t.Setenv("AWS_CA_BUNDLE", proxy.CAFile)
	store := open(t, proxy.URL)
	storetest.Fill(t, store, "before")

	proxy.Silence()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second) // only detects a hang
	defer cancel()
	if err := store.Put(ctx, "after", make([]byte, 1<<20)); err != nil || proxy.Dropped() == 0 {
		t.Errorf("Put: %v, after %d bytes were dropped", err, proxy.Dropped())
	}
}

func TestSilentHTTP1ConnectionsCostOneTimeoutBetweenThem(t *testing.T) {
	const connections = 8
	var arrived sync.WaitGroup
	arrived.Add(connections)
	together := testenv.RewriteS3(testenv.FirstN(connections, testenv.IsPut), func(*http.Request) {
		arrived.Done()
		arrived.Wait()
	})
	proxy := testenv.ProxyS3WithTLS(t, testenv.S3(t), false, together.Wrap)
	t.Setenv("AWS_CA_BUNDLE", proxy.CAFile)
	store := open(t, proxy.URL)
	storetest.Fill(t, store, storetest.Keys(connections)...)

	proxy.Silence()
	put := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		return store.Put(ctx, "key", nil)
	}
	testenv.Eventually(t, "a call on a silent connection", func() bool {
		return errors.Is(put(200*time.Millisecond), context.DeadlineExceeded) && proxy.Dropped() > 0
	})
	if err := put(30 * time.Second); err != nil {
		t.Errorf("the call after a timeout: %v", err)
	}
}

func TestReadThatIsCutShortIsRetried(t *testing.T) {
	cut := testenv.CutS3(testenv.FirstN(1, func(r *http.Request) bool { return r.Method == http.MethodGet }), 1)
	wantWorking(t, open(t, testenv.ProxyS3(t, testenv.S3(t), cut.Wrap)))
	cut.WantFired(t)
}
