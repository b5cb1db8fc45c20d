package s3store

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore/internal/storetest"
)

const oldProfile = "[default]\naws_access_key_id = old-key\naws_secret_access_key = hunter2\n"

// useFile makes a file that variable names the only source of credentials.
func useFile(t *testing.T, variable, content string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "aws-file")
	writeFile(t, path, content)
	t.Setenv(variable, path)
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	return path
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// openWithOldKey returns a store that accepts the key of oldProfile until revoked is enabled.
func openWithOldKey(t *testing.T) (store *Store, revoked *testenv.S3Fault) {
	t.Helper()
	revoked = testenv.RefuseS3(testenv.SignedBy("old-key"), http.StatusForbidden, "InvalidAccessKeyId")
	revoked.SetEnabled(false)
	accepted := testenv.ResignS3(testenv.SignedBy("old-key"))
	store = open(t, testenv.ProxyS3(t, testenv.S3(t), revoked.Wrap, accepted.Wrap))
	storetest.Fill(t, store, "live")
	accepted.WantFired(t)
	return store, revoked
}

func wantCause(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v; want an error with %q and no secret", err, part)
		}
	}
}

func TestReplacedKeyIsUsedAtOnce(t *testing.T) {
	for _, variable := range []string{"AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"} {
		t.Run(variable, func(t *testing.T) {
			path := useFile(t, variable, oldProfile)
			store, revoked := openWithOldKey(t)
			revoked.SetEnabled(true)
			wantCause(t, store.Put(t.Context(), "key", nil), "InvalidAccessKeyId", path)

			writeFile(t, path, strings.ReplaceAll(testenv.S3Profile(), "\n", "\r\n"))
			wantWorking(t, store)
		})
	}
}

func TestUnusableFileLeavesTheOldKeyInUseAndIsNamedWhenThatFails(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(testenv.S3Profile())
	if err != nil {
		t.Fatal(err)
	}
	withoutSecret, _, _ := strings.Cut(testenv.S3Profile(), "aws_secret")
	for name, tt := range map[string]struct{ content, cause string }{
		"empty":              {"", "no credentials"},
		"cut in the heading": {"[defa", "no credentials"},
		"cut after the id":   {withoutSecret, "partial credentials"},
		"byte order mark":    {"\uFEFF" + testenv.S3Profile(), "byte order mark"},
		"UTF-16":             {utf16, "UTF-16"},
		"too large":          {strings.Repeat("#\n", 1<<20) + testenv.S3Profile(), "larger than"},
	} {
		t.Run(name, func(t *testing.T) {
			path := useFile(t, "AWS_SHARED_CREDENTIALS_FILE", oldProfile)
			store, revoked := openWithOldKey(t)
			writeFile(t, path, tt.content)
			wantWorking(t, store)

			revoked.SetEnabled(true)
			wantCause(t, store.Put(t.Context(), "key", nil), "InvalidAccessKeyId", path, tt.cause)
			writeFile(t, path, testenv.S3Profile())
			wantWorking(t, store)
		})
	}
}

func TestRemovedFileLeavesTheOldKeyInUse(t *testing.T) {
	path := useFile(t, "AWS_SHARED_CREDENTIALS_FILE", oldProfile)
	store, _ := openWithOldKey(t)
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	wantWorking(t, store)
}

func TestSecretThatIsCutShortHasItsFileNamedInTheError(t *testing.T) {
	profile := testenv.S3Profile()
	path := useFile(t, "AWS_SHARED_CREDENTIALS_FILE", profile[:len(profile)-5])
	store := open(t, testenv.S3(t))
	wantCause(t, store.Put(t.Context(), "key", nil), "SignatureDoesNotMatch", path)
	writeFile(t, path, profile)
	wantWorking(t, store)
}

func TestFileThatIsUnusableAtTheStartIsNamed(t *testing.T) {
	for cause, content := range map[string]string{"byte order mark": "\uFEFF" + testenv.S3Profile(), "no credentials": ""} {
		t.Run(cause, func(t *testing.T) {
			path := useFile(t, "AWS_SHARED_CREDENTIALS_FILE", content)
			store := open(t, testenv.S3(t))
			wantCause(t, store.Put(t.Context(), "key", nil), path, cause)
			writeFile(t, path, testenv.S3Profile())
			wantWorking(t, store)
		})
	}
}

func TestNamedProfileBehindAByteOrderMarkIsExplained(t *testing.T) {
	path := useFile(t, "AWS_SHARED_CREDENTIALS_FILE", "\uFEFF"+strings.Replace(oldProfile, "default", "ebb", 1))
	t.Setenv("AWS_PROFILE", "ebb")
	_, err := Open(t.Context(), testenv.S3(t))
	wantCause(t, err, path, "byte order mark")
}

func TestByteOrderMarkBeforeACommentDoesNoHarm(t *testing.T) {
	useFile(t, "AWS_SHARED_CREDENTIALS_FILE", "\uFEFF# Ebb\n"+testenv.S3Profile())
	wantWorking(t, open(t, testenv.S3(t)))
}
