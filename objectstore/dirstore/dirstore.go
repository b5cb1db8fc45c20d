// Package dirstore keeps objects as files in a directory.
//
// An object is the file named by its key. It is written in the subdirectory
// .tmp, synced, and then renamed into place, so any number of processes can
// share the directory without locks.
package dirstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/internal/args"
)

const (
	// tempDirName holds unfinished objects. It stays small, so Delete can afford
	// to search it. No key begins with a dot.
	tempDirName = ".tmp"

	// tempSeparator ends the key in a temporary file's name. No key holds it.
	tempSeparator = "+"
)

// Store is an [objectstore.Store] on a directory. It keeps nothing open between
// calls. A call notices the end of its context between system calls.
type Store struct {
	root, temp string
	incoming   atomic.Int64 // bytes of the puts under way
}

var _ objectstore.Store = (*Store)(nil)

// Open returns the store in the directory at path, which it creates if need be.
func Open(path string) (*Store, error) {
	if path == "" {
		return nil, errors.New("open object directory: the path is empty")
	}
	root, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("open object directory: %w", err)
	}
	s := &Store{root: root, temp: filepath.Join(root, tempDirName)}
	if err := makeDir(s.temp); err != nil {
		return nil, fmt.Errorf("open object directory: %w", err)
	}
	return s, nil
}

// Put implements [objectstore.Store]. It fails with ENOSPC rather than take the
// last 64 MiB of the disk for a new object.
func (s *Store) Put(ctx context.Context, key string, data []byte) error {
	if err := args.CheckKey(key); err != nil {
		return err
	}
	if err := s.put(ctx, key, data); err != nil {
		return fmt.Errorf("put %s: %w", key, err)
	}
	return nil
}

func (s *Store) put(ctx context.Context, key string, data []byte) error {
	incoming := s.incoming.Add(int64(len(data)))
	defer s.incoming.Add(-int64(len(data)))
	if err := s.checkFreeSpace(key, incoming); err != nil {
		return err
	}
	temp := s.tempPath(key)
	err := writeFile(ctx, temp, data)
	if err == nil {
		err = os.Rename(temp, filepath.Join(s.root, key))
	}
	if err != nil {
		// If this fails too, the file goes when its key is deleted.
		os.Remove(temp)
		return err
	}
	return syncDir(s.root)
}

// tempPath returns a path that no other Put, of any process, will use.
func (s *Store) tempPath(key string) string {
	return filepath.Join(s.temp, key+tempSeparator+rand.Text())
}

// Get implements [objectstore.Store].
func (s *Store) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	if err := args.CheckRead(key, offset, length); err != nil {
		return nil, err
	}
	data, err := s.get(ctx, key, offset, length)
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", key, err)
	}
	return data, nil
}

func (s *Store) get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	file, err := os.Open(filepath.Join(s.root, key))
	if errors.Is(err, fs.ErrNotExist) {
		if err := s.checkPresent(); err != nil {
			return nil, err
		}
		return nil, objectstore.ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, max(0, min(length, info.Size()-offset)))
	if _, err := file.ReadAt(data, offset); err != nil {
		return nil, err
	}
	return data, nil
}

// Delete implements [objectstore.Store].
func (s *Store) Delete(ctx context.Context, keys []string) (map[string]error, error) {
	valid, failed := args.SplitValid(keys)
	if err := s.delete(ctx, valid, failed); err != nil {
		return nil, fmt.Errorf("delete %d objects: %w", len(keys), err)
	}
	return failed, nil
}

func (s *Store) delete(ctx context.Context, keys []string, failed map[string]error) error {
	if err := s.checkPresent(); err != nil {
		return err
	}
	// Temporary files go first, so that a Put in flight can't rename one into
	// place after its key was removed.
	if err := s.deleteTemps(ctx, keys, failed); err != nil {
		return err
	}
	for _, key := range keys {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := removeFile(filepath.Join(s.root, key)); err != nil {
			failed[key] = err
		}
	}
	// The caller forgets these keys, so a file that came back after a power cut
	// would stay for ever. An absent one may be the unsynced work of a crashed process.
	return errors.Join(syncDir(s.root), syncDir(s.temp))
}

func (s *Store) deleteTemps(ctx context.Context, keys []string, failed map[string]error) error {
	toDelete := make(map[string]bool, len(keys))
	for _, key := range keys {
		toDelete[key] = true
	}
	for entry, err := range entries(ctx, s.temp) {
		if err != nil {
			return err
		}
		if key, _, _ := strings.Cut(entry.Name(), tempSeparator); toDelete[key] {
			if err := removeFile(filepath.Join(s.temp, entry.Name())); err != nil {
				failed[key] = err
			}
		}
	}
	return nil
}

// List implements [objectstore.Store]. It skips subdirectories, and files
// whose names are not keys.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[objectstore.Info, error] {
	return func(yield func(objectstore.Info, error) bool) {
		if err := s.list(ctx, prefix, yield); err != nil {
			yield(objectstore.Info{}, fmt.Errorf("list objects: %w", err))
		}
	}
}

func (s *Store) list(ctx context.Context, prefix string, yield func(objectstore.Info, error) bool) error {
	if err := s.checkPresent(); err != nil {
		return err
	}
	for entry, err := range entries(ctx, s.root) {
		if err != nil {
			return err
		}
		key := entry.Name()
		if entry.IsDir() || !strings.HasPrefix(key, prefix) || args.CheckKey(key) != nil {
			continue
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue // Deleted since the directory was read.
		}
		if err != nil {
			return err
		}
		if !yield(objectstore.Info{Key: key, Size: info.Size(), Modified: info.ModTime()}, nil) {
			break
		}
	}
	return nil
}

// checkPresent tells an absent object from an absent store. It looks for the
// subdirectory because a volume that is unmounted leaves an empty root behind.
func (s *Store) checkPresent() error {
	if _, err := os.Stat(s.temp); err != nil {
		return fmt.Errorf("object directory %s is unavailable: %w", s.root, err)
	}
	return nil
}
