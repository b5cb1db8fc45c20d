package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv/released"
	"github.com/ebbstream/ebb/test/harness"
)

// Every metric exists from the start, so one scrape of a new broker has them all.
func TestMetricsAreAsReleased(t *testing.T) {
	t.Parallel()
	b := harness.EmbeddedStack(t).Start()
	_, scrape, err := b.Get("/metrics")
	harness.Must(t, err)
	b.Stop()

	var lines []string
	for _, family := range submatches(`(?m)^# TYPE (ebb_\w+) (\w+)\n((?:\w.*\n)+)`, scrape) {
		name, kind := family[0], family[1]
		var labels []string
		for _, label := range submatches(`(\w+)="(.*?)"`, family[2]) {
			if label[0] != "le" {
				labels = append(labels, label[0])
			}
			if !strings.HasSuffix(name, "_info") { // its values describe the build
				lines = append(lines, fmt.Sprintf("%s has %s=%q", name, label[0], label[1]))
			}
		}
		slices.Sort(labels)
		lines = append(lines, fmt.Sprintf("%s %s {%s}", name, kind, strings.Join(slices.Compact(labels), ",")))
	}
	released.Check(t, "../../testdata/released/metrics.txt", lines)
}
