package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Program returns the path of an installed program. Without it the test is
// skipped, or fails if CI=true. With -short it is skipped in any case, and so is
// every test that needs a server.
func Program(t testing.TB, name string) string {
	t.Helper()
	return firstProgram(t, name)
}

// firstProgram is Program for a choice of programs, best first.
func firstProgram(t testing.TB, names ...string) string {
	t.Helper()
	if testing.Short() {
		t.Skipf("needs %s", names[0])
	}
	dirs := programDirs()
	for _, name := range names {
		for _, dir := range dirs {
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return path
			}
		}
	}
	missing := fmt.Sprintf("%s needs %s: run 'make tools', or install it on PATH", t.Name(), strings.Join(names, " or "))
	if os.Getenv("CI") == "true" {
		t.Fatal(missing)
	}
	// The reason for a skip is only printed with -v.
	fmt.Fprintln(os.Stderr, "*** SKIPPED:", missing)
	t.Skip(missing)
	return ""
}

// programDirs lists where programs may be, best first. scripts/tools.sh
// searches the same places.
func programDirs() []string {
	var dirs []string
	if root, ok := checkout(); ok {
		dirs = append(dirs, filepath.Join(root, ".tools", "bin"))
	}
	dirs = append(dirs, filepath.SplitList(os.Getenv("PATH"))...)
	for _, pattern := range []string{
		"/usr/sbin",
		"/usr/lib/postgresql/*/bin",
		"/opt/homebrew/opt/postgresql*/bin",
		"/usr/local/opt/postgresql*/bin",
	} {
		versions, _ := filepath.Glob(pattern) // Only a malformed pattern fails.
		slices.Reverse(versions)              // Newest first.
		dirs = append(dirs, versions...)
	}
	return dirs
}

// checkout finds the root of the module that holds the working directory.
func checkout() (string, bool) {
	dir, err := os.Getwd()
	if err != nil {
		return "", false
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, true
		}
	}
	return "", false
}
