package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/certs/certstest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// deployFile is the text of a file in docs/deploy.
type deployFile struct {
	t    *testing.T
	text string
}

func readDeployFile(t *testing.T, name string) deployFile {
	text, err := os.ReadFile(filepath.Join("..", "..", "docs", "deploy", name))
	harness.Must(t, err)
	return deployFile{t, string(text)}
}

// all returns each match of pattern, with its groups. There must be one.
func (f deployFile) all(pattern string) [][]string {
	f.t.Helper()
	matches := regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(f.text, -1)
	if matches == nil {
		f.t.Fatalf("the file has no %s", pattern)
	}
	return matches
}

func TestDeploymentsStartABrokerThatAsksForAuthentication(t *testing.T) {
	t.Parallel()
	for name, syntax := range map[string]struct{ arguments, variable string }{
		"Dockerfile":      {`^CMD \["(.*)"\]`, `^ENV (\w+)=(.*)`},
		"ebb.service":     {`^ExecStart=\S+ (.*)`, `^Environment=(\w+)=(.*)`},
		"kubernetes.yaml": {`args: \[(.*)\]`, `{name: (\w+), value: "(.*)"}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file, dir, pair := readDeployFile(t, name), t.TempDir(), certstest.New(t, "broker")
			help := harness.Ebb("serve", "--help").Succeeds(t)
			for _, variable := range file.all(`EBB_[A-Z_]+`) {
				harness.WantText(t, help, "$"+variable[0])
			}

			certFile, keyFile := pair.Write(t, dir)
			local := strings.NewReplacer("0.0.0.0:9092", "127.0.0.1:0", "0.0.0.0:9644", "127.0.0.1:0",
				"/etc/ebb/tls.crt", certFile, "/etc/ebb/tls.key", keyFile, "/var/lib/ebb", dir,
				"$(POD).ebb-brokers.$(NAMESPACE).svc:9092", "") // the broker then advertises the bound address
			serve := harness.Ebb(strings.Fields(file.all(syntax.arguments)[0][1])...)
			for _, variable := range file.all(syntax.variable) {
				serve = serve.WithEnv(variable[1] + "=" + local.Replace(variable[2]))
			}
			serve = serve.WithEnv("EBB_ADMIN_TOKEN="+harness.AdminToken, "EBB_LOG_FORMAT=json")
			probes := [][]string{{"", "/readyz"}}
			if name == "kubernetes.yaml" {
				serve = serve.WithEnv("EBB_CONTROL_PLANE="+testenv.Postgres(t), "EBB_OBJECT_STORE="+testenv.S3(t), "EBB_BROKER_ID=0")
				probes = file.all(`httpGet: {path: (\S+), port: https, scheme: HTTPS}`)
			}
			p := serve.Start(t)
			ready := awaitDeployed(p)

			scheme, link := "http://", []string(nil)
			if strings.Contains(file.text, "EBB_TLS_CERT") {
				scheme, link = "https://", []string{"EBB_TLS_CA=" + certFile}
			}
			client := http.Client{Timeout: harness.WaitTimeout, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: pair.Client()}}
			wantStatus := func(path string, want int) {
				response, err := client.Get(scheme + ready.HTTP + path)
				harness.Must(t, err)
				response.Body.Close()
				harness.WantEqual(t, "status of "+path, response.StatusCode, want)
			}
			for _, probe := range probes {
				wantStatus(probe[1], http.StatusOK)
			}
			// These two are what a broker demands before it listens beyond loopback.
			wantStatus("/v1/users", http.StatusUnauthorized)
			harness.Ebb("topic", "list", "--brokers", ready.Kafka, "--sasl-user=nobody").WithEnv(link...).
				WithEnv("EBB_SASL_PASSWORD="+harness.PasswordOf("nobody")).Fails(t, 1, "refused the user name or the password")

			p.Signal(syscall.SIGTERM)
			p.WantExit(0)
		})
	}
}

// awaitDeployed returns the line in which a broker logs that it is ready.
func awaitDeployed(p *harness.Process) (ready harness.LogLine) {
	p.T.Helper()
	testenv.Eventually(p.T, "the broker to be ready", func() bool {
		if !p.Running() {
			p.T.Fatal("the broker exited during its start")
		}
		for _, line := range p.Log() {
			if line.Message == "broker ready" {
				ready = line
			}
		}
		return ready.Kafka != ""
	})
	return ready
}

func TestDeploymentsWaitOutAShutdown(t *testing.T) {
	t.Parallel()
	for name, timeout := range map[string]string{
		"ebb.service":     `^TimeoutStopSec=(\d+)$`,
		"kubernetes.yaml": `terminationGracePeriodSeconds: (\d+)$`,
	} {
		file := readDeployFile(t, name)
		allowed, err := time.ParseDuration(file.all(timeout)[0][1] + "s")
		harness.Must(t, err)
		grace, err := time.ParseDuration(file.all(`EBB_SHUTDOWN_GRACE(?:=|, value: ")(\w+)`)[0][1])
		harness.Must(t, err)
		if allowed <= grace+2*time.Second {
			t.Errorf("%s kills a broker after %v, which may take 2 s more than its grace of %v", name, allowed, grace)
		}
	}
}
