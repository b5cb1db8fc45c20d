//go:build linux || darwin

package dirstore

import "syscall"

// diskSpace returns the bytes of the disk that holds path, or zeros if it does not tell.
func diskSpace(path string) (free, total int64) {
	var disk syscall.Statfs_t
	if syscall.Statfs(path, &disk) != nil {
		return 0, 0
	}
	const most = 1 << 62 // some network file systems report an unlimited size
	bytes := func(blocks uint64) int64 { return int64(min(float64(blocks)*float64(disk.Bsize), most)) }
	return bytes(disk.Bavail), bytes(disk.Blocks)
}
