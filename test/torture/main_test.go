// Package torture runs clients against the built ebb binary under random faults,
// and under a long steady load.
package torture

import (
	"log"
	"os"
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		if err := serveEmbedded(os.Args[2:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	harness.Main(m)
}
