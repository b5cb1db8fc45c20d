package schema

import (
	"fmt"
	"strings"
	"testing"
)

func TestMigrationsAreNumberedWithoutAGapUpToTheVersion(t *testing.T) {
	paths := migrationPaths()
	if len(paths) < 2 || Version() != len(paths) {
		t.Fatalf("version %d has the migrations %q", Version(), paths)
	}
	for i, path := range paths {
		if want := fmt.Sprintf("migrations/%04d_", i+1); !strings.HasPrefix(path, want) {
			t.Errorf("%s should begin with %s", path, want)
		}
	}
}
