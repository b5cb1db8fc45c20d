package s3store

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/internal/storetest"
	"github.com/ebbstream/ebb/objectstore/objectstoretest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) objectstoretest.Fixture { return fixture(t, testenv.S3(t)) })
}

func fixture(t *testing.T, url string) objectstoretest.Fixture {
	return objectstoretest.Fixture{Store: open(t, url), Restart: func(context.Context) (objectstore.Store, error) { return open(t, url), nil }}
}

func TestStoresInOneBucketAreApart(t *testing.T) {
	url := testenv.S3(t)
	stores := make(map[string]*Store)
	for key, prefix := range map[string]string{"top": "", "middle": "/ebb", "beside": "/ebb2", "below": "/ebb/in%20ner"} {
		stores[key] = open(t, strings.Replace(url, "/ebb?", prefix+"?", 1))
		storetest.Fill(t, stores[key], key, "shared")
	}
	for key, store := range stores {
		storetest.WantKeys(t, store, key, "shared")
		storetest.Delete(t, store, "shared")
	}
}

func TestMissingBucketIsNotTakenForAbsentObjects(t *testing.T) {
	url := strings.Replace(testenv.S3(t), "s3://", "s3://missing-", 1)
	storetest.WantUnavailable(t, open(t, url), "NoSuchBucket")
	storetest.WantUnavailable(t, openThrough(t, url, withoutBulkDelete), "NoSuchBucket")
}

func TestWrongSecretIsReportedButNotShown(t *testing.T) {
	url := testenv.S3(t)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
	for method, err := range storetest.CallEach(t.Context(), open(t, url), "key") {
		if errorCode(err) != "SignatureDoesNotMatch" || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", method, err)
		}
	}
}

func TestRegionComesFromURLThenEnvironmentThenDefault(t *testing.T) {
	for _, tt := range []struct{ parameter, environment, want string }{
		{"&region=eu-west-1", "eu-north-1", "eu-west-1"},
		{"", "eu-north-1", "eu-north-1"},
		{"", "", "us-east-1"},
	} {
		t.Setenv("AWS_REGION", tt.environment)
		url := strings.Replace(testenv.S3(t), "&region=us-east-1", tt.parameter, 1)
		storetest.Fill(t, openThrough(t, url, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
			if signature := r.Header.Get("Authorization"); !strings.Contains(signature, "/"+tt.want+"/s3/") {
				t.Errorf("%+v: signed with %s", tt, signature)
			}
		}), "key")
	}
}

func TestAWSNeedsARegion(t *testing.T) {
	if _, err := Open(t.Context(), "s3://bucket"); err == nil || !strings.Contains(err.Error(), "AWS_REGION") {
		t.Errorf("Open: %v; want advice on the region", err)
	}
}

func TestVersioningIsDetected(t *testing.T) {
	url := testenv.S3(t)
	want := func(store *Store, want bool) {
		t.Helper()
		if got, err := store.Versioned(t.Context()); err != nil || got != want {
			t.Errorf("Versioned = %v, %v; want %v", got, err, want)
		}
	}
	want(open(t, url), false)
	testenv.EnableVersioning(t, url)
	want(open(t, url), true)
	want(openThrough(t, url, refuseAll(http.StatusNotImplemented, "NotImplemented")), false)

	if _, err := openThrough(t, url, refuseAll(http.StatusForbidden, "AccessDenied")).Versioned(t.Context()); err == nil {
		t.Error("a denied request was taken for an answer")
	}
}

func TestWorksWithAStoreThatKnowsOnlyContentMD5(t *testing.T) {
	store := openThrough(t, testenv.S3(t), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		modern := strings.Contains(r.Header.Get("Content-Encoding"), "aws-chunked")
		for name := range r.Header {
			modern = modern || strings.Contains(name, "Checksum") || name == "X-Amz-Trailer"
		}
		switch {
		case modern:
			testenv.WriteS3Error(w, http.StatusBadRequest, "InvalidArgument")
		case r.ContentLength != 0 && r.Header.Get("Content-MD5") == "":
			testenv.WriteS3Error(w, http.StatusBadRequest, "MissingContentMD5")
		default:
			next.ServeHTTP(w, r)
		}
	})
	storetest.Fill(t, store, "dead", "live")
	if got, err := store.Get(t.Context(), "live", 1, 2); string(got) != "iv" {
		t.Errorf("Get = %q, %v", got, err)
	}
	storetest.Delete(t, store, "dead")
	storetest.WantKeys(t, store, "live")
}

func TestBadReplyIsNeverTakenForData(t *testing.T) {
	for name, reply := range map[string]fault{
		"range ignored": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			_, _ = w.Write([]byte("0123456789"))
		},
		"body cut short": func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			whole := httptest.NewRecorder()
			next.ServeHTTP(whole, r)
			w.Header().Set("Content-Range", whole.Header().Get("Content-Range"))
			w.Header().Set("Content-Length", whole.Header().Get("Content-Length"))
			w.WriteHeader(whole.Code)
			_, _ = w.Write(whole.Body.Bytes()[:1])
		},
		"404 of a gateway": func(w http.ResponseWriter, r *http.Request, _ http.Handler) { http.NotFound(w, r) },
	} {
		url := testenv.S3(t)
		storetest.Fill(t, open(t, url), "0123456789")
		got, err := openThrough(t, url, reply).Get(t.Context(), "0123456789", 2, 5)
		if err == nil || errors.Is(err, objectstore.ErrNotFound) {
			t.Errorf("%s: Get = %q, %v", name, got, err)
		}
	}
}

func TestRedirectIsNotTakenForSuccess(t *testing.T) {
	store := openThrough(t, testenv.S3(t), func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		if r.URL.Path != "/login" {
			http.Redirect(w, r, "/login", http.StatusFound)
		}
	})
	storetest.WantUnavailable(t, store, "302")
}

func TestCallToAHungStoreEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	store := openThrough(t, testenv.S3(t), func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		cancel()
		<-r.Context().Done()
	})
	if _, err := store.Delete(ctx, []string{"key"}); !errors.Is(err, context.Canceled) {
		t.Errorf("Delete: %v", err)
	}
}

func TestBurstOfReadsReusesItsConnections(t *testing.T) {
	const burst = 40
	arrived, release := make(chan string), make(chan struct{})
	store := openThrough(t, testenv.S3(t), func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		arrived <- r.RemoteAddr
		<-release
		_, _ = w.Write([]byte("x"))
	})
	connections := make(map[string]bool)
	for range 2 {
		var wg sync.WaitGroup
		for range burst {
			wg.Go(func() {
				if _, err := store.Get(t.Context(), "key", 0, 1); err != nil {
					t.Error(err)
				}
			})
			connections[<-arrived] = true
		}
		for range burst {
			release <- struct{}{}
		}
		wg.Wait()
	}
	// net/http drops a connection now and then on a busy machine. With the SDK's
	// pool of ten, the second burst would open thirty.
	if len(connections) >= burst+30 {
		t.Errorf("two bursts of %d reads used %d connections", burst, len(connections))
	}
}

func TestSDKWritesNothingToStandardError(t *testing.T) {
	// The SDK warns of a Date header that it can't parse.
	url := testenv.ProxyS3(t, testenv.S3(t), func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Date", "today") })
	})
	capture, err := os.Create(t.TempDir() + "/stderr")
	if err != nil {
		t.Fatal(err)
	}
	defer capture.Close()
	stderr := os.Stderr
	os.Stderr = capture
	defer func() { os.Stderr = stderr }()

	storetest.Fill(t, open(t, url), "key")
	if written, err := os.ReadFile(capture.Name()); err != nil || len(written) > 0 {
		t.Errorf("standard error got %q, %v", written, err)
	}
}

// fault handles a request in place of next, the real server.
type fault func(w http.ResponseWriter, r *http.Request, next http.Handler)

func refuseAll(status int, code string) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { testenv.WriteS3Error(w, status, code) }
}

func openThrough(t *testing.T, url string, handle fault) *Store {
	t.Helper()
	return open(t, testenv.ProxyS3(t, url, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, next) })
	}))
}

func open(t *testing.T, url string) *Store {
	t.Helper()
	store, err := Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return store
}
