package testenv

import (
	"context"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

const (
	accessKey = "ebb-test-access-key"
	secretKey = "ebb-test-secret-key"
	region    = "us-east-1"
)

// S3 returns the object-store URL of a prefix in a new bucket on a real S3
// server. Main has put the credentials in the environment.
func S3(t testing.TB) string {
	t.Helper()
	endpoint := "http://" + shared.s3.addr(t, s3Spec(firstProgram(t, "minio", "versitygw")))
	bucket := "test-" + strings.ToLower(rand.Text())
	putS3(t, endpoint+"/"+bucket, "")
	return "s3://" + bucket + "/ebb?endpoint=" + endpoint + "&region=" + region + "&path-style=true"
}

// EnableVersioning turns versioning on for the bucket of a URL from S3.
func EnableVersioning(t testing.TB, storeURL string) {
	t.Helper()
	setVersioning(t, storeURL, "Enabled")
}

// SuspendVersioning leaves the bucket of a URL from S3 as one whose versioning
// was on and has been turned off.
func SuspendVersioning(t testing.TB, storeURL string) {
	t.Helper()
	setVersioning(t, storeURL, "Enabled")
	setVersioning(t, storeURL, "Suspended")
}

func setVersioning(t testing.TB, storeURL, status string) {
	t.Helper()
	store := parseURL(t, storeURL)
	putS3(t, store.Query().Get("endpoint")+"/"+store.Host+"?versioning=",
		`<VersioningConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><Status>`+status+`</Status></VersioningConfiguration>`)
}

// S3Profile returns a shared credentials file whose default profile holds the
// key that the server accepts.
func S3Profile() string {
	return "[default]\naws_access_key_id = " + accessKey + "\naws_secret_access_key = " + secretKey + "\n"
}

func s3Spec(program string) serverSpec {
	spec := serverSpec{
		name:       filepath.Base(program),
		stopSignal: "KILL",
		setup:      []string{"mkdir", "data", "versions"},
		probe: func(ctx context.Context, _, addr string) error {
			return callS3(ctx, http.MethodGet, "http://"+addr+"/", "")
		},
	}
	if spec.name == "minio" {
		spec.env = []string{
			"MINIO_ROOT_USER=" + accessKey, "MINIO_ROOT_PASSWORD=" + secretKey,
			"MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_BROWSER=off",
		}
		spec.command = func(dir, host, port string) []string {
			return []string{
				program, "server", "--quiet", "--address", net.JoinHostPort(host, port),
				"--certs-dir", filepath.Join(dir, "certs"), filepath.Join(dir, "data"),
			}
		}
		return spec
	}
	spec.env = []string{"ROOT_ACCESS_KEY=" + accessKey, "ROOT_SECRET_KEY=" + secretKey}
	spec.command = func(dir, host, port string) []string {
		return []string{
			program, "--port", net.JoinHostPort(host, port), "--quiet", "--keep-alive",
			"posix", "--versioning-dir", filepath.Join(dir, "versions"), filepath.Join(dir, "data"),
		}
	}
	return spec
}

func putS3(t testing.TB, target, body string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	if err := callS3(ctx, http.MethodPut, target, body); err != nil {
		t.Fatal(err)
	}
}

// callS3 sends one signed request. The SDK's client would do, but it would add
// seconds to the link of every test binary.
func callS3(ctx context.Context, method, target, body string) error {
	request, err := http.NewRequestWithContext(ctx, method, target, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Close = true
	shaSum := sha256.Sum256([]byte(body))
	setContentMD5(request, []byte(body))
	request.Header.Set("X-Amz-Content-Sha256", hex.EncodeToString(shaSum[:]))
	if err := sign(request); err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reply, _ := io.ReadAll(response.Body) // A part will do.
		return fmt.Errorf("%s %s: %s: %s", method, target, response.Status, reply)
	}
	return nil
}

func setContentMD5(r *http.Request, body []byte) {
	sum := md5.Sum(body)
	r.Header.Set("Content-MD5", base64.StdEncoding.EncodeToString(sum[:]))
}

// sign signs r, as it is now, with the key that the server accepts.
func sign(r *http.Request) error {
	credentials := aws.Credentials{AccessKeyID: accessKey, SecretAccessKey: secretKey}
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	return signer.SignHTTP(r.Context(), credentials, r, r.Header.Get("X-Amz-Content-Sha256"), "s3", region, time.Now())
}

func parseURL(t testing.TB, raw string) *url.URL {
	t.Helper()
	parsed, err := url.Parse(raw)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}
