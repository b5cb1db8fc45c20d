package admin

import (
	"testing"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
)

func TestEachRetentionRuleIsSentUnderTheNameThatClientsExpect(t *testing.T) {
	for rule, want := range map[meta.RetentionRule]adminapi.KeptBy{
		meta.KeptByNothing:   adminapi.KeptByNothing,
		meta.KeptOverdue:     adminapi.KeptOverdue,
		meta.KeptByGroup:     adminapi.KeptByGroup,
		meta.KeptByReadBytes: adminapi.KeptByReadBytes,
		meta.KeptByTime:      adminapi.KeptByTime,
		meta.KeptBySize:      adminapi.KeptBySize,
		meta.KeptForEver:     adminapi.KeptForEver,
	} {
		if got := explainPartition(0, meta.OldestRecord{KeptBy: rule}).KeptBy; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
