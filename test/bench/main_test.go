// Package bench measures the figures that the manual reports, most of them on the
// built ebb binary.
package bench

import (
	"os"
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

func TestMain(m *testing.M) {
	if os.Getenv(kfakeVariable) != "" {
		serveKfake()
	}
	harness.Main(m)
}
