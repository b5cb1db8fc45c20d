package groups

import (
	"log/slog"
	"testing"

	"github.com/ebbstream/ebb/internal/meta"
)

func FuzzStoredConsumerIsRestoredAsItIsShown(f *testing.F) {
	const id = `"AAAAAAAAAAAAAAAAAAAAAQ=="`
	f.Add([]byte(`{"assignment_epoch":2,"topics":[{"name":"t","id":`+id+`,"partitions":2}]}`),
		[]byte(`{"epoch":2,"target":[{"topic":`+id+`,"indexes":[0]}],"assigned":[{"topic":`+id+`,"since":1,"indexes":[0]}],"revoking":[{"topic":"","indexes":[-1]}]}`))
	f.Fuzz(func(t *testing.T, group, member []byte) {
		state := meta.GroupState{ConsumerProtocol: true, Members: group, Consumers: map[int64][]byte{1: member}}
		shown, showErr := StoredMembers(state)
		g, err := restoreConsumerGroup(groupConfig{log: slog.New(slog.DiscardHandler)}, state)
		if (err == nil) != (showErr == nil) || g.isEmpty() != (len(shown) == 0) {
			t.Errorf("the group is restored with %v, and shown as %+v with %v", err, shown, showErr)
		}
	})
}
