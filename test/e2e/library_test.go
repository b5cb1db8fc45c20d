package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// buildOutside builds a copy of a main package as a module of its own, which can import
// nothing internal, against this checkout.
func buildOutside(t *testing.T, sources string) (program string) {
	t.Helper()
	harness.PlainBinary(t) // which leaves the dependencies in the build cache
	dir := t.TempDir()
	checkout, err := filepath.Abs("../..")
	harness.Must(t, err)
	harness.Must(t, os.CopyFS(dir, os.DirFS(sources)))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module example.com/program\n\ngo 1.26.0\n"), 0o600))
	harness.Must(t, os.WriteFile(filepath.Join(dir, "go.work"), fmt.Appendf(nil, "go 1.26.0\n\nuse .\nuse %q\n", checkout), 0o600))
	if output, err := exec.Command("go", "-C", dir, "build", "-mod=readonly", "-race=false", "-buildvcs=false", "-o", "program").CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", sources, err, output)
	}
	return filepath.Join(dir, "program")
}

func TestAShortProgramStoresLogsAndHasThemExpiredAndCleaned(t *testing.T) {
	t.Parallel()
	const sources = "../../examples/logstore"
	source, err := os.ReadFile(sources + "/main.go")
	harness.Must(t, err)
	if lines := strings.Count(string(source), "\n"); lines >= 60 {
		t.Errorf("the example has %d lines, and the manual says under 60", lines)
	}

	program, s := buildOutside(t, sources), harness.SharedStack(t)
	for _, want := range []string{"offset 1 is in", "offset 3 is in"} { // the second run goes on with the first's log
		p := harness.Command{Program: program, Args: []string{"one", "two"}}.WithEnv("DATABASE="+s.Database, "BUCKET="+s.Store).Start(t)
		testenv.Eventually(t, want, func() bool { return strings.Contains(p.Stdout.String(), want) || !p.Running() })
		harness.WantText(t, p.Stdout.String(), want)
		testenv.Eventually(t, "the objects to go", func() bool { return slices.Equal(s.Keys(), []string{"ebb-cluster.json"}) })
		p.Signal(os.Interrupt)
		p.WantExit(0)
		harness.Ebb(append([]string{"restore"}, s.Flags...)...).Succeeds(t) // the manual's way back from a backup
	}
	harness.Ebb(append([]string{"serve", "--listen=127.0.0.1:0", "--http=127.0.0.1:0"}, s.Flags...)...).
		Fails(t, 1, "belongs to a program that uses package controlplane")
}

func TestTheExamplesOfRelease1CompileAndPrintWhatTheyDid(t *testing.T) {
	t.Parallel()
	harness.Release1(t) // skips without the history
	dir := t.TempDir()
	for _, step := range [][]string{
		{"git", "-C", "../..", "archive", "--output", dir + "/examples.tar", harness.Release1Commit, "examples"},
		{"tar", "-C", dir, "-xf", dir + "/examples.tar"},
	} {
		if output, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%q: %v\n%s", step, err, output)
		}
	}
	for example, want := range map[string]string{
		"embed":    "read back: hello\nsessions left: 10\nebb_job_saturated_cycles_total",
		"ownstore": "written: [both clicks orders orphan]\nclicks expired: [both orders]\norders expired: []\n",
	} {
		harness.WantText(t, harness.Command{Program: buildOutside(t, filepath.Join(dir, "examples", example))}.Succeeds(t), want)
	}
}
