package dirstore

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/internal/storetest"
	"github.com/ebbstream/ebb/objectstore/objectstoretest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) objectstoretest.Fixture {
		store := open(t)
		return objectstoretest.Fixture{Store: store, Restart: func(context.Context) (objectstore.Store, error) { return Open(store.root) }}
	})
}

func TestObjectsSurviveReopening(t *testing.T) {
	store := open(t)
	storetest.Fill(t, store, "key")
	reopened, err := Open(store.root)
	must(t, err)
	storetest.WantKeys(t, reopened, "key")
}

func TestLargeObjectIsWholeHoweverItIsAligned(t *testing.T) {
	store, noise := open(t), make([]byte, 3<<20)
	_, _ = rand.Read(noise) // never fails
	for _, data := range [][]byte{noise, noise[:2<<20+1], noise[1:], noise[512 : 2<<20]} {
		must(t, store.Put(t.Context(), "key", data))
		got, err := store.Get(t.Context(), "key", 0, 4<<20)
		must(t, err)
		if !bytes.Equal(got, data) {
			t.Errorf("an object of %d bytes comes back changed, with %d", len(data), len(got))
		}
	}
}

func TestOpenRefusesWhatIsNoDirectory(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	if _, err := Open(file); !errors.Is(err, syscall.ENOTDIR) {
		t.Errorf("Open of a file: %v", err)
	}
	if _, err := Open(""); err == nil {
		t.Error("Open took an empty path for the working directory")
	}
}

func TestDeleteRemovesWhatACrashedPutLeft(t *testing.T) {
	store := open(t)
	other := store.tempPath("key-2")
	for _, path := range []string{store.tempPath("key"), store.tempPath("key"), other} {
		must(t, os.WriteFile(path, []byte("half"), 0o600))
	}
	storetest.WantKeys(t, store)

	storetest.Delete(t, store, "key")
	if left := tempFiles(t, store); len(left) != 1 || left[0].Name() != filepath.Base(other) {
		t.Errorf("left %v, want only the other key's file", left)
	}
}

func TestKeyThatCannotBeDeletedBlocksNoOther(t *testing.T) {
	store := open(t)
	storetest.Fill(t, store, "a", "z")
	must(t, os.MkdirAll(filepath.Join(store.root, "stuck", "inside"), 0o700))

	failed, err := store.Delete(t.Context(), []string{"a", "stuck", "z"})
	if err != nil || len(failed) != 1 || !errors.Is(failed["stuck"], syscall.ENOTEMPTY) {
		t.Errorf("Delete = %v, %v; want one key, with its cause", failed, err)
	}
	storetest.WantKeys(t, store)
}

func TestFailedWriteNamesItsCauseAndKeepsTheOldObject(t *testing.T) {
	store := open(t)
	storetest.Fill(t, store, "key")

	// A limit on file size fails a write part of the way, as a full disk does.
	const room = 16 << 20
	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: room, Max: usual.Max}))
	err := store.Put(t.Context(), "key", make([]byte, room+1))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))

	if !errors.Is(err, syscall.EFBIG) {
		t.Errorf("Put: %v; want the system's error", err)
	}
	if got, err := store.Get(t.Context(), "key", 0, 10); string(got) != "key" {
		t.Errorf("Get = %q, %v; want the old object", got, err)
	}
	if left := tempFiles(t, store); len(left) > 0 {
		t.Errorf("Put left %v", left)
	}
}

func TestVanishedDirectoryIsNotTakenForAbsentObjects(t *testing.T) {
	store := open(t)
	storetest.Fill(t, store, "key")
	away := store.root + "-away"
	must(t, os.Rename(store.root, away))
	storetest.WantUnavailable(t, store, store.root)

	// An unmounted volume leaves an empty directory.
	must(t, os.Mkdir(store.root, 0o700))
	storetest.WantUnavailable(t, store, store.root)

	must(t, os.Remove(store.root))
	must(t, os.Rename(away, store.root))
	storetest.WantKeys(t, store, "key")
}

func TestListSkipsWhatIsNotAnObject(t *testing.T) {
	store := open(t)
	must(t, os.Mkdir(filepath.Join(store.root, "subdirectory"), 0o700))
	must(t, os.WriteFile(filepath.Join(store.root, ".DS_Store"), nil, 0o600))
	storetest.Fill(t, store, "key")
	storetest.WantKeys(t, store, "key")
}

func open(t *testing.T) *Store {
	t.Helper()
	store, err := Open(filepath.Join(t.TempDir(), "new", "objects"))
	must(t, err)
	return store
}

func tempFiles(t *testing.T, store *Store) []os.DirEntry {
	t.Helper()
	files, err := os.ReadDir(store.temp)
	must(t, err)
	return files
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
