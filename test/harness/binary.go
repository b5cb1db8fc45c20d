package harness

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// root is the repository's directory, as seen from a package that uses this one.
const root = "../.."

var otherBinary = flag.String("binary", "", "test this ebb, such as an earlier release's, in place of a new build")

// The builds are package state because all tests share them.
var (
	builtPlain = sync.OnceValues(func() (string, error) { return build("ebb", "-race=false") })
	builtRace  = sync.OnceValues(func() (string, error) { return build("ebb-race", "-race") })
)

// Build is [Binary] for a caller that has no test to fail.
func Build() (path string, err error) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return builtRace()
	}
	return builtPlain()
}

// Binary returns the path of ebb, built with the race detector if the tests are.
// The first call builds it.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := Build()
	Must(t, err)
	return path
}

// PlainBinary is [Binary] without the race detector, which multiplies a process's memory
// and the time that it takes to start.
func PlainBinary(t testing.TB) string {
	t.Helper()
	path, err := builtPlain()
	Must(t, err)
	return path
}

// binaryFor returns the binary to run with args. Most commands only call a client library
// and print its answer, so only those with goroutines of their own get the race detector.
func binaryFor(t testing.TB, args []string) string {
	t.Helper()
	plain, instrumented := PlainBinary(t), Binary(t) // both now, so that no build interrupts a test later
	if len(args) > 0 && slices.Contains([]string{"serve", "restore", "produce", "consume", "check", "user"}, args[0]) {
		return instrumented
	}
	return plain
}

func build(name, race string) (string, error) {
	if *otherBinary != "" {
		return filepath.Abs(*otherBinary)
	}
	const mainPackage = root + "/cmd/ebb"
	// At a fixed path, an unchanged binary is not linked again.
	path, err := filepath.Abs(filepath.Join(root, "bin", "test", name))
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	// Packages are tested in parallel. The first to get the lock writes the binary, and
	// the others find it up to date, so that none replaces it while another runs it.
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer lock.Close()
	if output, err := exec.Command("go", "build", race, "-buildvcs=false", "-o", path, mainPackage).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build ebb: %w\n%s", err, output)
	}
	return path, dependOnSources(mainPackage)
}

// dependOnSources stops go test from reusing a result after the binary's sources
// have changed. It tracks the files that a test looks at, but not a child's.
func dependOnSources(pkg string) error {
	const format = `{{if and .Module .Module.Main}}{{.Dir}}{{range .EmbedFiles}}{{"\n"}}{{$.Dir}}/{{.}}{{end}}{{end}}`
	paths, err := exec.Command("go", "list", "-deps", "-buildvcs=false", "-f", format, pkg).Output()
	if err != nil {
		return fmt.Errorf("list the sources of ebb: %w", err)
	}
	for path := range strings.Lines(root + "/go.mod\n" + string(paths)) {
		file, err := os.Open(strings.TrimSuffix(path, "\n")) // a directory stands for its entries
		if err != nil {
			return err
		}
		file.Close()
	}
	return nil
}
