package adminapi

import (
	"go/build"
	"strings"
	"testing"
)

func TestThePackageImportsOnlyTheStandardLibrary(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range pkg.Imports {
		if host, _, _ := strings.Cut(path, "/"); strings.Contains(host, ".") {
			t.Errorf("it imports %s, which every client of the API would then link", path)
		}
	}
}
