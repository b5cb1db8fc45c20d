//go:build linux

package e2e

import (
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

func TestStartOnADiskThatTakesNoWriteNamesTheCause(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t)
	b := disk.start()
	writer := newDiskWriter(b, "orders", 1000)
	b.Stop()
	for cause, spoil := range map[string]func() func(){"no space left on device": disk.fill, "read-only file system": disk.protect} {
		undo := spoil()
		serveUnder(disk.Stack, disk.wrapper()).Fails(t, 1, cause, disk.DataDir)
		undo()
	}
	b = disk.start()
	harness.WantEqual(t, "refusal", writer.offer(b), "")
	writer.wantIntact(b)
	b.Stop()
}
