package dirstore

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// maxHeadroom is what objects leave free, or a quarter of a disk that is smaller.
// An index on the same disk must be written to before any object can be deleted,
// so a disk that objects had filled to the last block could never be emptied.
const maxHeadroom = 64 << 20

// checkFreeSpace refuses to store key if the puts under way, of that many bytes in all,
// would eat into the headroom. An object that exists can always be replaced.
func (s *Store) checkFreeSpace(key string, incoming int64) error {
	free, total := diskSpace(s.root)
	headroom := min(maxHeadroom, total/4)
	if total == 0 || free-incoming >= headroom {
		return nil
	}
	if _, err := os.Stat(filepath.Join(s.root, key)); err == nil {
		return nil
	}
	return fmt.Errorf("%w: the disk of %s has %d MiB free, and objects leave %d MiB so that deleting still works; "+
		"delete a topic, lower its retention or make room", syscall.ENOSPC, s.root, free>>20, headroom>>20)
}
