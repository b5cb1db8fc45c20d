package dirstore

import (
	"errors"
	"os"
	"syscall"
)

const (
	// minDirect is the size from which bypassing the page cache is worth the extra calls.
	minDirect = 1 << 20
	// directBlock is a multiple of what disks demand of a direct write's length.
	directBlock = 4 << 10
)

// writeDirect writes what it can of data past the page cache, and returns how much.
// The file is about to be synced and a broker caches what it wrote, so a copy there
// only costs time and memory. Where the file system refuses, or data is not aligned
// in memory as Go's large allocations are, it writes nothing.
func writeDirect(file *os.File, data []byte) (int, error) {
	if len(data) < minDirect || setFlags(file, syscall.O_DIRECT) != nil {
		return 0, nil //nolint:nilerr // the caller writes the rest
	}
	n, err := file.Write(data[:len(data)-len(data)%directBlock])
	if err != nil && !errors.Is(err, syscall.EINVAL) {
		return n, err
	}
	return n, setFlags(file, 0)
}

func setFlags(file *os.File, flags uintptr) error {
	if _, _, errno := syscall.Syscall(syscall.SYS_FCNTL, file.Fd(), syscall.F_SETFL, flags); errno != 0 {
		return os.NewSyscallError("fcntl", errno)
	}
	return nil
}
