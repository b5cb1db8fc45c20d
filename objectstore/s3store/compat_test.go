package s3store

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore/internal/storetest"
	"github.com/ebbstream/ebb/objectstore/objectstoretest"
)

// wantWorking puts, gets, deletes and lists.
func wantWorking(t *testing.T, store *Store) {
	t.Helper()
	storetest.Fill(t, store, "dead", "live")
	if got, err := store.Get(t.Context(), "live", 1, 2); string(got) != "iv" {
		t.Errorf("Get = %q, %v", got, err)
	}
	storetest.Delete(t, store, "dead")
	storetest.WantKeys(t, store, "live")
}

func TestWorksBehindAFrontEndThatRewritesAcceptEncoding(t *testing.T) {
	mayCompress := testenv.RefuseS3(func(r *http.Request) bool { return r.Header.Get("Accept-Encoding") != "identity" }, 406, "NotAcceptable")
	frontEnd := testenv.GoogleFrontEnd()
	wantWorking(t, open(t, testenv.ProxyS3(t, testenv.S3(t), mayCompress.Wrap, frontEnd.Wrap)))
	frontEnd.WantFired(t)
}

func TestWorksWithAStoreThatRefusesUnknownParameters(t *testing.T) {
	strict := testenv.RefuseS3(func(r *http.Request) bool { return r.URL.Query().Has("x-id") }, 400, "InvalidArgument")
	wantWorking(t, open(t, testenv.ProxyS3(t, testenv.S3(t), strict.Wrap)))
}

func TestWorksWithAStoreThatRefusesContentMD5(t *testing.T) {
	for code, status := range map[string]int{"NotImplemented": 501, "InvalidRequest": 400, "InvalidArgument": 400} {
		t.Run(code, func(t *testing.T) {
			noMD5 := testenv.RefuseS3(testenv.HasContentMD5, status, code)
			unprotected := testenv.RefuseS3(func(r *http.Request) bool {
				return r.ContentLength != 0 && r.Header.Get("X-Amz-Checksum-Crc32") == ""
			}, 400, "MissingChecksum")
			store := open(t, testenv.ProxyS3(t, testenv.S3(t), noMD5.Wrap, unprotected.Wrap, testenv.AddContentMD5(testenv.IsBulkDelete).Wrap))
			storetest.Fill(t, store, "live")
			wantWorking(t, store)
			if noMD5.Fired() != 1 {
				t.Errorf("Content-MD5 was sent %d times, want once", noMD5.Fired())
			}
		})
	}
}

func TestUploadThatFailsWithEitherChecksumLeavesContentMD5InUse(t *testing.T) {
	invalid := testenv.RefuseS3(testenv.IsPut, 400, "InvalidArgument")
	needsMD5 := testenv.RefuseS3(func(r *http.Request) bool { return r.ContentLength != 0 && !testenv.HasContentMD5(r) }, 400, "MissingContentMD5")
	store := open(t, testenv.ProxyS3(t, testenv.S3(t), needsMD5.Wrap, invalid.Wrap))
	if err := store.Put(t.Context(), "key", []byte("data")); errorCode(err) != "InvalidArgument" {
		t.Errorf("Put: %v; want the first refusal", err)
	}
	invalid.SetEnabled(false)
	wantWorking(t, store)
}

func TestContractInADirectoryBucket(t *testing.T) {
	storetest.Run(t, func(t *testing.T) objectstoretest.Fixture {
		url, _ := testenv.DirectoryBucket(t, testenv.S3(t))
		return fixture(t, url)
	})
}

func TestDirectoryBucketIsNotVersioned(t *testing.T) {
	url, _ := testenv.DirectoryBucket(t, testenv.S3(t))
	if versioned, err := open(t, url).Versioned(t.Context()); versioned || err != nil {
		t.Errorf("Versioned = %v, %v", versioned, err)
	}
}

func TestSuspendedVersioningCountsAsVersioning(t *testing.T) {
	url := testenv.S3(t)
	testenv.SuspendVersioning(t, url)
	if versioned, err := open(t, url).Versioned(t.Context()); !versioned || err != nil {
		t.Errorf("Versioned = %v, %v", versioned, err)
	}
}

func TestParametersBecomeHeadersOfUploadsAlone(t *testing.T) {
	const arn = "arn:aws:kms:us-east-1:111122223333:key/1234abcd"
	headers := map[string]string{
		"X-Amz-Server-Side-Encryption": "aws:kms", "X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id": arn,
		"X-Amz-Storage-Class": "STANDARD_IA", "X-Amz-Acl": "bucket-owner-full-control",
	}
	policy := testenv.RewriteS3(testenv.AnyRequest, func(r *http.Request) {
		for name, want := range headers {
			if !testenv.IsPut(r) {
				want = ""
			}
			if got := r.Header.Get(name); got != want {
				t.Errorf("%s has %s: %q, want %q", r.Method, name, got, want)
			}
			r.Header.Del(name) // The real server has no KMS.
		}
	})
	url := testenv.ProxyS3(t, testenv.S3(t), policy.Wrap, testenv.ResignS3(testenv.IsPut).Wrap)
	wantWorking(t, open(t, url+"&sse=aws:kms&sse-kms-key-id="+arn+"&storage-class=STANDARD_IA&acl=bucket-owner-full-control"))
	policy.WantFired(t)
}

func TestWrongRegionIsNamed(t *testing.T) {
	storetest.WantUnavailable(t, openThrough(t, testenv.S3(t), func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
		testenv.WriteS3Error(w, http.StatusMovedPermanently, "PermanentRedirect")
	}), "region=eu-west-1")
}

func TestListingThatCannotGoOnIsAnError(t *testing.T) {
	for name, token := range map[string]string{"no token": "", "the same token again": "<NextContinuationToken>a</NextContinuationToken>"} {
		store := open(t, testenv.ProxyS3(t, testenv.S3(t), func(http.Handler) http.Handler {
			pages := testenv.FirstN(10, testenv.AnyRequest)
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprintf(w, "<ListBucketResult><IsTruncated>%t</IsTruncated>%s</ListBucketResult>", pages(r), token)
			})
		}))
		var last error
		for _, err := range store.List(t.Context(), "") {
			last = err
		}
		if last == nil || !strings.Contains(last.Error(), "continuation token") {
			t.Errorf("%s: the listing ended with %v", name, last)
		}
	}
}
