package e2e

import (
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// faultyStoreFlag returns the flag for a way to the stack's bucket that has those faults.
func faultyStoreFlag(s *harness.Stack, faults ...*testenv.S3Fault) string {
	var wraps []func(http.Handler) http.Handler
	for _, fault := range faults {
		wraps = append(wraps, fault.Wrap)
	}
	return "--object-store=" + testenv.ProxyS3(s.T, s.Store, wraps...)
}

// wantRecordsComeAndGo writes a record, reads it, and sees its object deleted.
func wantRecordsComeAndGo(b *harness.Broker) {
	b.T.Helper()
	b.Write("orders", "one")
	harness.WantEqual(b.T, "records", asLines(b.Read("orders", 1)), "one\n")
	b.DeleteTopic("orders")
	b.Stack.AwaitOnlyMarker()
}

func TestBrokerWorksBehindAFrontEndThatRewritesAcceptEncoding(t *testing.T) {
	t.Parallel()
	s, frontEnd := harness.SharedStack(t), testenv.GoogleFrontEnd()
	noBulkDelete := testenv.RefuseS3(testenv.IsBulkDelete, http.StatusBadRequest, "NotImplemented")
	b := s.Start(faultyStoreFlag(s, frontEnd, noBulkDelete))
	wantRecordsComeAndGo(b)
	b.Stop()
	frontEnd.WantFired(t)
	noBulkDelete.WantFired(t)
}

func TestBrokerLeavesASilentHTTP2Connection(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	proxy := testenv.ProxyS3WithTLS(t, s.Store, true)
	b := s.StartAs(s.ServeCommand("--object-store", proxy.URL).WithEnv("AWS_CA_BUNDLE=" + proxy.CAFile))
	proxy.Silence()
	b.Write("orders", "one")
	if proxy.Dropped() == 0 {
		t.Error("the broker sent nothing on the silent connection")
	}
}

func TestBrokerWorksInADirectoryBucket(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	url, sessions := testenv.DirectoryBucket(t, s.Store)
	b := s.Start("--object-store", url)
	wantRecordsComeAndGo(b)
	b.Stop()
	sessions.WantFired(t)
}

func TestBrokersStartOnAStoreThatAllowsOneWritePerSecondToAKey(t *testing.T) {
	t.Parallel()
	s, limit := harness.SharedStack(t), testenv.OneWritePerSecond()
	// The first write meets the limit too, however few a start makes.
	busy := testenv.RefuseS3(testenv.FirstN(3, testenv.IsPut), http.StatusTooManyRequests, "TooManyRequests")
	store := faultyStoreFlag(s, busy, limit)
	s.Start(store)
	wantRecordsComeAndGo(s.Start(store))
	harness.WantEqual(t, "refusals of the first write", busy.Fired(), 3)
}

func TestBrokerGoesOnWithAReplacedCredentialsFile(t *testing.T) {
	t.Parallel()
	s, file := harness.SharedStack(t), filepath.Join(t.TempDir(), "credentials")
	harness.Must(t, os.WriteFile(file, []byte("[default]\naws_access_key_id = old\naws_secret_access_key = old\n"), 0o600))
	revoked := testenv.RefuseS3(testenv.SignedBy("old"), http.StatusForbidden, "InvalidAccessKeyId")
	revoked.SetEnabled(false)
	accepted := testenv.ResignS3(testenv.SignedBy("old"))
	b := s.StartAs(s.ServeCommand(faultyStoreFlag(s, revoked, accepted)).WithEnv("AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_SHARED_CREDENTIALS_FILE="+file))
	accepted.WantFired(t)

	harness.Must(t, os.WriteFile(file+".new", []byte(testenv.S3Profile()), 0o600))
	harness.Must(t, os.Rename(file+".new", file))
	revoked.SetEnabled(true)
	wantRecordsComeAndGo(b)
}

func TestBucketWithSuspendedVersioningGetsAWarning(t *testing.T) {
	t.Parallel()
	s := harness.SharedStack(t)
	testenv.SuspendVersioning(t, s.Store)
	s.Start().AwaitLogged(slog.LevelWarn, "versioning", "delete markers")
}

func TestBrokerMeetsAPolicyThatDemandsEncryptionAndAStorageClass(t *testing.T) {
	t.Parallel()
	const encryption = "X-Amz-Server-Side-Encryption"
	s := harness.SharedStack(t)
	policy := testenv.RefuseS3(func(r *http.Request) bool {
		return testenv.IsPut(r) && (r.Header.Get(encryption) != "AES256" || r.Header.Get("X-Amz-Storage-Class") != "REDUCED_REDUNDANCY")
	}, http.StatusForbidden, "AccessDenied")
	withoutKMS := testenv.RewriteS3(testenv.IsPut, func(r *http.Request) { r.Header.Del(encryption) })
	store := faultyStoreFlag(s, policy, withoutKMS, testenv.ResignS3(testenv.IsPut))

	s.ServeCommand(store).Fails(t, 1, "AccessDenied", "sse", "storage-class")
	b := s.Start(store + "&sse=AES256&storage-class=REDUCED_REDUNDANCY")
	wantRecordsComeAndGo(b)
	b.Stop()
}
