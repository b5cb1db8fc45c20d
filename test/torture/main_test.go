// Package torture runs clients against the built ebb binary under random faults,
// and under a long steady load.
package torture

import (
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
