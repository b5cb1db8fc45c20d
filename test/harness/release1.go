package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// Release1Commit is what was released as release 1.
const Release1Commit = "59b91c5"

// builtRelease1 is package state because all tests share one build.
var builtRelease1 = sync.OnceValues(buildRelease1)

// Release1 returns the path of ebb as it was released. That takes the repository's
// history: without it the test is skipped, or fails if CI=true.
func Release1(t testing.TB) string {
	t.Helper()
	if exec.Command("git", "cat-file", "-e", Release1Commit).Run() != nil && os.Getenv("CI") != "true" {
		t.Skipf("the checkout lacks the commit %s: run 'git fetch --unshallow'", Release1Commit)
	}
	path, err := builtRelease1()
	Must(t, err)
	return path
}

func buildRelease1() (string, error) {
	current, err := Build()
	if err != nil {
		return "", err
	}
	// With the flags of the other binary, the dependencies come from the build cache.
	path, race := current+"-"+Release1Commit, strconv.FormatBool(strings.HasSuffix(current, "-race"))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	sources, err := os.MkdirTemp("", "ebb-release-1-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(sources)
	archive := filepath.Join(sources, "sources.tar")
	for _, step := range [][]string{
		{"git", "-C", "../..", "archive", "--output", archive, Release1Commit},
		{"tar", "-C", sources, "-xf", archive},
		{"go", "-C", sources, "build", "-race=" + race, "-buildvcs=false", "-o", path, "./cmd/ebb"},
	} {
		if output, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("build release 1: %q: %w\n%s", step, err, output)
		}
	}
	return path, nil
}
