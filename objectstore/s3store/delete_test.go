package s3store

import (
	"encoding/xml"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore/internal/storetest"
)

func TestOnlyKeysThatFailInsideAReplyAreReported(t *testing.T) {
	keys := storetest.Keys(2500)
	var stuck, stored []string
	for i := 0; i < len(keys); i += 249 {
		stuck = append(stuck, keys[i])
		stored = append(stored, keys[i], keys[i+1])
	}
	url := testenv.S3(t)
	direct := open(t, url)
	storetest.Fill(t, direct, stored...)

	var requests atomic.Int32
	store := openThrough(t, url, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		requests.Add(1)
		var reply bulkReply
		var toDelete []string
		asked := bulkPaths(t, r)
		if len(asked) > 1000 {
			t.Errorf("a request holds %d keys", len(asked))
		}
		for _, name := range asked {
			if key := path.Base(name); slices.Contains(stuck, key) {
				reply.Error = append(reply.Error, bulkEntry{Key: name, Code: "AccessDenied"})
			} else {
				reply.Deleted, toDelete = append(reply.Deleted, bulkEntry{Key: name}), append(toDelete, key)
			}
		}
		if failed, err := direct.Delete(r.Context(), toDelete); err != nil || len(failed) > 0 {
			t.Errorf("the real server failed: %v, %v", failed, err)
		}
		reply.write(t, w)
	})

	failed, err := store.Delete(t.Context(), keys)
	if got := slices.Sorted(maps.Keys(failed)); err != nil || len(got) != 11 || !slices.Equal(got, stuck) {
		t.Fatalf("Delete failed for %q, %v; want %q", got, err, stuck)
	}
	if cause := failed[stuck[0]]; !strings.Contains(cause.Error(), "AccessDenied") {
		t.Errorf("the cause is %v", cause)
	}
	if n := requests.Load(); n != 3 {
		t.Errorf("%d requests, want 3", n)
	}
	storetest.WantKeys(t, direct, stuck...)
}

func TestOnlyNoSuchKeyInsideAReplyCountsAsDeleted(t *testing.T) {
	store := openThrough(t, testenv.S3(t), func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		var reply bulkReply
		for _, name := range bulkPaths(t, r) {
			reply.Error = append(reply.Error, bulkEntry{Key: name, Code: path.Base(name)})
		}
		reply.write(t, w)
	})
	failed, err := store.Delete(t.Context(), []string{"NoSuchKey", "NoSuchBucket", "InternalError"})
	if got := slices.Sorted(maps.Keys(failed)); err != nil || !slices.Equal(got, []string{"InternalError", "NoSuchBucket"}) {
		t.Errorf("Delete failed for %q, %v", got, err)
	}
}

func TestKeysThatAReplyOmitsAreDeletedSingly(t *testing.T) {
	store := openThrough(t, testenv.S3(t), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testenv.IsBulkDelete(r) {
			bulkReply{}.write(t, w)
			return
		}
		next.ServeHTTP(w, r)
	})
	storetest.Fill(t, store, "a", "b")
	storetest.Delete(t, store, "a", "b")
	storetest.WantKeys(t, store)
}

func TestSingleDeletesReplaceBulkDelete(t *testing.T) {
	for name, tt := range map[string]struct{ bulk, absent fault }{
		"501":      {refuseAll(501, "NotImplemented"), refuseAll(404, "NoSuchKey")},
		"400":      {refuseAll(400, "NotImplemented"), refuseAll(404, "NoSuchKey")},
		"405":      {refuseAll(405, "MethodNotAllowed"), refuseAll(404, "NoSuchKey")},
		"bare 404": {refuseAll(501, "NotImplemented"), bareNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			var bulkRequests atomic.Int32
			store := openThrough(t, testenv.S3(t), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				switch key := path.Base(r.URL.Path); {
				case testenv.IsBulkDelete(r):
					bulkRequests.Add(1)
					tt.bulk(w, r, next)
				case r.Method == http.MethodDelete && key == "absent":
					tt.absent(w, r, next)
				case r.Method == http.MethodDelete && key == "locked":
					testenv.WriteS3Error(w, http.StatusForbidden, "AccessDenied")
				default:
					next.ServeHTTP(w, r)
				}
			})
			storetest.Fill(t, store, "a", "b", "locked")
			storetest.Delete(t, store, "a", "absent")
			failed, err := store.Delete(t.Context(), []string{"locked", "b"})
			if err != nil || len(failed) != 1 || errorCode(failed["locked"]) != "AccessDenied" {
				t.Errorf("Delete = %v, %v; want the locked key alone", failed, err)
			}
			storetest.WantKeys(t, store, "locked")
			if n := bulkRequests.Load(); n != 1 {
				t.Errorf("bulk delete was tried %d times, want once", n)
			}
		})
	}
}

func TestBare404OfAMissingBucketDeletesNothing(t *testing.T) {
	url := strings.Replace(testenv.S3(t), "s3://", "s3://missing-", 1)
	store := openThrough(t, url, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodDelete {
			bareNotFound(w, r, next)
			return
		}
		withoutBulkDelete(w, r, next)
	})
	if _, err := store.Delete(t.Context(), []string{"key"}); errorCode(err) != "NoSuchBucket" {
		t.Errorf("Delete: %v", err)
	}
}

func TestThrottledDeletesLeaveUploadsTheirRetries(t *testing.T) {
	var deletes, puts atomic.Int32
	store := openThrough(t, testenv.S3(t), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if testenv.IsBulkDelete(r) {
			deletes.Add(1)
		} else if puts.Add(1) > 1 {
			next.ServeHTTP(w, r)
			return
		}
		testenv.WriteS3Error(w, http.StatusServiceUnavailable, "SlowDown")
	})
	const calls, attempts = 100, 3
	var wg sync.WaitGroup
	for range calls {
		wg.Go(func() {
			if _, err := store.Delete(t.Context(), []string{"key"}); errorCode(err) != "SlowDown" {
				t.Errorf("Delete: %v", err)
			}
		})
	}
	wg.Wait()
	if deletes.Load() >= calls*attempts {
		t.Fatal("the deletes did not use up their retry budget")
	}
	storetest.Fill(t, store, "key")
}

func bareNotFound(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	w.WriteHeader(http.StatusNotFound)
}

func withoutBulkDelete(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if testenv.IsBulkDelete(r) {
		testenv.WriteS3Error(w, http.StatusNotImplemented, "NotImplemented")
		return
	}
	next.ServeHTTP(w, r)
}

type bulkEntry struct {
	Key  string
	Code string `xml:",omitempty"`
}

type bulkReply struct {
	XMLName        xml.Name `xml:"DeleteResult"`
	Deleted, Error []bulkEntry
}

func (b bulkReply) write(t *testing.T, w http.ResponseWriter) {
	if err := xml.NewEncoder(w).Encode(b); err != nil {
		t.Error(err)
	}
}

// bulkPaths returns the objects that a DeleteObjects request names.
func bulkPaths(t *testing.T, r *http.Request) []string {
	var request struct {
		Paths []string `xml:"Object>Key"`
	}
	if err := xml.NewDecoder(r.Body).Decode(&request); err != nil {
		t.Errorf("%s %s is no bulk delete: %v", r.Method, r.URL, err)
	}
	return request.Paths
}

func TestAKeyThatIsThrottledInsideAReplyHasATemporaryError(t *testing.T) {
	store := openThrough(t, testenv.S3(t), func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		var reply bulkReply
		for _, name := range bulkPaths(t, r) {
			reply.Error = append(reply.Error, bulkEntry{Key: name, Code: path.Base(name)})
		}
		reply.write(t, w)
	})
	failed, err := store.Delete(t.Context(), []string{"SlowDown", "AccessDenied"})
	if err != nil || len(failed) != 2 {
		t.Fatalf("got %v, %v", failed, err)
	}
	for code, cause := range failed {
		if got := cause.(interface{ Temporary() bool }).Temporary(); got != (code == "SlowDown") {
			t.Errorf("%s is temporary: %t", code, got)
		}
	}
}

func TestATransientFaultOfAnUploadDoesNotEndTheDeletesOfAStoreThatDemandsMD5(t *testing.T) {
	var puts, refusals atomic.Int32
	store := openThrough(t, testenv.S3(t), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case r.Method == http.MethodPut && puts.Add(1) == 1:
			w.WriteHeader(http.StatusMethodNotAllowed)
		case testenv.IsBulkDelete(r) && r.Header.Get("Content-Md5") == "":
			refusals.Add(1)
			testenv.WriteS3Error(w, http.StatusBadRequest, "MissingContentMD5")
		default:
			next.ServeHTTP(w, r)
		}
	})
	storetest.Fill(t, store, "key")
	_, first := store.Delete(t.Context(), []string{"key"})
	if failed, err := store.Delete(t.Context(), []string{"key"}); refusals.Load() != 1 || err != nil || len(failed) > 0 {
		t.Errorf("after %v and %d refusals: %v, %v", first, refusals.Load(), failed, err)
	}
}
