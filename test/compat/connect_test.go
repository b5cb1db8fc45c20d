package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

// connectWorker is a process of distributed Kafka Connect.
type connectWorker struct {
	*harness.Process
	url string
}

// startConnect starts a worker with the manual's properties and any more, and waits until it is ready.
func startConnect(t *testing.T, b *harness.Broker, properties ...string) connectWorker {
	t.Helper()
	url, plugins := "http://"+harness.NonEphemeralAddress(t), t.TempDir()
	harness.Must(t, os.Symlink(installedAt(t, "EBB_COMPAT_PLUGINS"), filepath.Join(plugins, "all")))
	file := propertiesFile(t, "Kafka Connect", slices.Concat([]string{
		"bootstrap.servers=" + b.Kafka, "listeners=" + url, "plugin.path=" + plugins,
		"plugin.discovery=service_load", "offset.flush.interval.ms=200", // to save the test's time
	}, properties)...)
	java := javaMain(t, filepath.Join(installedAt(t, "EBB_COMPAT_JARS"), "*"), "org.apache.kafka.connect.cli.ConnectDistributed")
	w := connectWorker{withVerb(java, file).Start(t), url}
	awaitAnswer[struct{ Status string }](w, "/health", "{healthy}")
	return w
}

// stopJava ends a JVM by its shutdown hooks.
func stopJava(p *harness.Process) {
	p.T.Helper()
	p.Signal(syscall.SIGTERM)
	p.WantExit(128 + int(syscall.SIGTERM))
}

// request returns the body of a successful answer of the REST API.
func (w connectWorker) request(method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(harness.Context(w.T), method, w.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}

// change repeats a request until it succeeds, as a worker refuses any during a rebalance.
func (w connectWorker) change(method, path string, config map[string]string) {
	w.T.Helper()
	body, err := json.Marshal(config)
	harness.Must(w.T, err)
	awaitWhileRunning(w.Process, method+" "+path, func() string {
		_, err := w.request(method, path, body)
		return fmt.Sprint(err)
	}, "<nil>")
}

// awaitAnswer waits until the answer at path, decoded into a T and printed, is want.
func awaitAnswer[T any](w connectWorker, path, want string) {
	w.T.Helper()
	awaitWhileRunning(w.Process, path, func() string {
		var answer T
		body, err := w.request(http.MethodGet, path, nil)
		if err == nil {
			err = json.Unmarshal(body, &answer)
		}
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(answer)
	}, want)
}

// connectorStates is the answer of /connectors?expand=status.
type connectorStates map[string]struct {
	Status struct {
		Connector struct{ State string }
		Tasks     []struct{ State, Trace string }
	}
}

func (states connectorStates) String() string {
	var lines []string
	for name, connector := range states {
		words := []string{name, connector.Status.Connector.State}
		for _, task := range connector.Status.Tasks {
			words = append(words, task.State+task.Trace)
		}
		lines = append(lines, strings.Join(words, " "))
	}
	slices.Sort(lines)
	return strings.Join(lines, ", ")
}

// awaitStates waits until the worker has these connectors, each with its own state and its tasks'.
func (w connectWorker) awaitStates(want string) {
	w.T.Helper()
	awaitAnswer[connectorStates](w, "/connectors?expand=status", want)
}

// filePipe is a source connector that reads a file into the topic "lines", and a sink that writes that to another.
type filePipe struct {
	in, out string // paths
	text    string // of in
	lines   int
	broker  *harness.Broker // its address outlasts restarts
}

func fileConnector(class, file, topicKey string) map[string]string {
	return map[string]string{"connector.class": class, "file": file, topicKey: "lines"}
}

// pass adds lines to the input, and expects the output to be its copy.
func (p *filePipe) pass(w connectWorker) {
	w.T.Helper()
	var more []byte
	for range 10 {
		p.lines++
		more = fmt.Appendln(more, "line", p.lines)
	}
	in, err := os.OpenFile(p.in, os.O_APPEND|os.O_WRONLY, 0)
	harness.Must(w.T, err)
	defer in.Close()
	_, err = in.Write(more)
	harness.Must(w.T, err)
	p.text += string(more)
	awaitWhileRunning(w.Process, "the sink's file", func() string {
		out, err := os.ReadFile(p.out)
		harness.Must(w.T, err)
		return string(out)
	}, p.text)
	p.awaitOffsets(w)
}

// awaitOffsets waits until both connectors have stored that they are at the end.
func (p *filePipe) awaitOffsets(w connectWorker) {
	w.T.Helper()
	type offsets struct {
		Offsets []struct{ Offset map[string]int }
	}
	awaitAnswer[offsets](w, "/connectors/source/offsets", fmt.Sprintf("{[{map[position:%d]}]}", len(p.text)))
	records := readToEnd(p.broker, "lines") // a sink commits no offset past a control record
	awaitAnswer[offsets](w, "/connectors/sink/offsets", fmt.Sprintf("{[{map[kafka_offset:%d]}]}", records[len(records)-1].Offset+1))
}

// checkConnectRestart restarts Ebb under a worker, and then both. The worker has more properties if given.
func checkConnectRestart(t *testing.T, properties ...string) {
	b := startCompacting(harness.SharedStack(t))
	w, pipe := startConnect(t, b, properties...), &filePipe{in: toolFile(t, ""), out: toolFile(t, ""), broker: b}
	source := fileConnector("FileStreamSource", pipe.in, "topic")
	w.change(http.MethodPut, "/connectors/source/config", source)
	w.change(http.MethodPut, "/connectors/sink/config", fileConnector("FileStreamSink", pipe.out, "topics"))
	for _, name := range []string{"deleted", "paused"} {
		w.change(http.MethodPut, "/connectors/"+name+"/config", fileConnector("FileStreamSource", toolFile(t, ""), "topic"))
	}
	pipe.pass(w)
	source["batch.size"] = "500"
	w.change(http.MethodPut, "/connectors/source/config", source)
	w.change(http.MethodDelete, "/connectors/deleted", nil)
	w.change(http.MethodPut, "/connectors/paused/pause", nil)
	const states = "paused PAUSED PAUSED, sink RUNNING RUNNING, source RUNNING RUNNING"
	w.awaitStates(states)
	pipe.pass(w)

	b = restartCompacting(b)
	pipe.pass(w)

	stopJava(w.Process)
	for _, topic := range []string{"connect-configs", "connect-offsets", "connect-status"} {
		awaitCompacted(b, topic)
	}
	b = restartCompacting(b)
	w = startConnect(t, b, properties...)
	w.awaitStates(states)
	source["name"] = "source"
	awaitAnswer[map[string]string](w, "/connectors/source/config", fmt.Sprint(source))
	pipe.awaitOffsets(w)
	pipe.pass(w)
	stopJava(w.Process)
	harness.WantEqual(t, "records in the topic", len(readToEnd(b, "lines")), pipe.lines)
	b.Stop()
}

func TestCompatConnectKeepsItsConnectorsAndOffsetsOverRestarts(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	checkConnectRestart(t)
}

func TestCompatConnectWritesSourcesExactlyOnce(t *testing.T) {
	onlyInCompat(t)
	t.Parallel()
	checkConnectRestart(t, "exactly.once.source.support=enabled", "consumer.isolation.level=read_committed")
}
