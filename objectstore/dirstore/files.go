package dirstore

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
)

// makeDir creates a directory and its parents, durably.
func makeDir(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := makeDir(parent); err != nil {
			return err
		}
	}
	// Unlike Mkdir, this doesn't mind another process getting there first.
	if err := os.MkdirAll(path, 0o750); err != nil {
		return err
	}
	return syncDir(parent)
}

// writeFile creates a file and syncs its content, but not its name.
func writeFile(ctx context.Context, path string, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return err
	}
	n, err := writeDirect(file, data)
	if err == nil {
		_, err = file.Write(data[n:])
	}
	if err == nil {
		err = file.Sync()
	}
	return cmp.Or(err, file.Close(), ctx.Err())
}

// removeFile succeeds if the file is already gone.
func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// syncDir makes the names that were added to or removed from a directory durable.
func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}

// entries yields a directory's entries in bounded memory. An error is the last
// thing that it yields.
func entries(ctx context.Context, path string) iter.Seq2[fs.DirEntry, error] {
	const pageSize = 512
	return func(yield func(fs.DirEntry, error) bool) {
		dir, err := os.Open(path)
		if err != nil {
			yield(nil, err)
			return
		}
		defer dir.Close()
		for {
			page, err := dir.ReadDir(pageSize)
			err = cmp.Or(ctx.Err(), err)
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(nil, err)
				}
				return
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
			}
		}
	}
}
