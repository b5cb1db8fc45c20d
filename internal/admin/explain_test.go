package admin

import (
	"testing"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/controlplane"
)

func TestEachRetentionRuleIsSentUnderTheNameThatClientsExpect(t *testing.T) {
	for rule, want := range map[controlplane.Keeper]adminapi.KeptBy{
		controlplane.KeptByNothing:   adminapi.KeptByNothing,
		controlplane.KeptOverdue:     adminapi.KeptOverdue,
		controlplane.KeptByGroup:     adminapi.KeptByGroup,
		controlplane.KeptByReadBytes: adminapi.KeptByReadBytes,
		controlplane.KeptByTime:      adminapi.KeptByTime,
		controlplane.KeptBySize:      adminapi.KeptBySize,
		controlplane.KeptForEver:     adminapi.KeptForEver,
	} {
		if got := explainPartition(0, controlplane.Keeping{Keeper: rule}).KeptBy; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
