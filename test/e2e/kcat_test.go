package e2e

import (
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

func TestKcatBatchesKeepTheirCodec(t *testing.T) {
	harness.OnEachStack(t, func(t *testing.T, s *harness.Stack) {
		b, lines := s.Start(), compressibleLines(50)
		for number, codec := range harness.Codecs {
			b.CreateTopic(codec.Name, 1)
			b.Kcat("-P", "-t", codec.Name, "-X", "compression.codec="+codec.Name).WithInput(lines).Succeeds(t)
			wantStored(t, b, codec.Name, lines, number)
			harness.WantEqual(t, "read by kcat", b.Kcat("-C", "-t", codec.Name, "-c", "50", "-X", "check.crcs=true").Succeeds(t), lines)
		}
		b.Stop()
	})
}
