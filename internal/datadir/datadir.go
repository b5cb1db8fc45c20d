// Package datadir knows the files of a data directory, which holds the embedded stores.
package datadir

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// Database is the path of the SQLite file. Whoever opens it must hold the [Lock].
func Database(dir string) string { return filepath.Join(dir, "ebb.db") }

// Objects is the path of the default object store.
func Objects(dir string) string { return filepath.Join(dir, "objects") }

// Lock makes the caller the only user of the directory, which it creates if need be.
func Lock(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	locked, err := lock.TryLock()
	switch {
	case err != nil:
		return nil, fmt.Errorf("lock the data directory: %w", err)
	case !locked:
		return nil, fmt.Errorf("the data directory %s is in use by another broker: stop that one, or choose another directory", dir)
	}
	return lock, nil
}
