package objectstoretest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/conformance/conformancetest"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/objectstoretest"
)

// memory is a correct store but for its fault, if it has one.
type memory struct {
	fault   string
	mu      sync.Mutex
	objects map[string][]byte
}

func (m *memory) set(key string, data []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects[key] = data
}

func (m *memory) Put(ctx context.Context, key string, data []byte) error {
	switch m.fault {
	case "Put keeps its argument":
		m.set(key, data)
		return nil
	case "Put writes in place":
		m.set(key, bytes.Clone(data[:len(data)/2]))
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	m.set(key, bytes.Clone(data))
	return nil
}

func (m *memory) Get(_ context.Context, key string, offset, length int64) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	data, found := m.objects[key]
	switch {
	case !found && m.fault == "an absent object is any error":
		return nil, errors.New("no such key")
	case !found:
		return nil, fmt.Errorf("%s: %w", key, objectstore.ErrNotFound)
	case offset >= int64(len(data)) && m.fault == "a range past the end is an error":
		return nil, errors.New("range not satisfiable")
	}
	data = data[min(offset, int64(len(data))):]
	data = data[:min(length, int64(len(data)))]
	if m.fault == "Get returns its own memory" {
		return data, nil
	}
	return bytes.Clone(data), nil
}

func (m *memory) Delete(ctx context.Context, keys []string) (map[string]error, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	failed := map[string]error{}
	for _, key := range keys {
		switch _, found := m.objects[key]; {
		case !found && m.fault == "deleting an absent key fails":
			failed[key] = objectstore.ErrNotFound
		case ctx.Err() != nil && m.fault == "Delete gives up in silence":
		default:
			delete(m.objects, key)
		}
	}
	return failed, nil
}

func (m *memory) List(_ context.Context, prefix string) iter.Seq2[objectstore.Info, error] {
	m.mu.Lock()
	defer m.mu.Unlock()
	objects := maps.Clone(m.objects)
	return func(yield func(objectstore.Info, error) bool) {
		for i, key := range slices.Sorted(maps.Keys(objects)) {
			if i == 1000 && m.fault == "List reads one page" {
				return
			}
			if strings.HasPrefix(key, prefix) && !yield(objectstore.Info{Key: key, Size: int64(len(objects[key])), Modified: time.Now()}, nil) {
				return
			}
		}
	}
}

func withFault(fault string) func(*testing.T) objectstoretest.Fixture {
	return func(*testing.T) objectstoretest.Fixture {
		m := &memory{fault: fault, objects: map[string][]byte{}}
		return objectstoretest.Fixture{Store: m, Restart: func(context.Context) (objectstore.Store, error) {
			if fault == "Put returns before it is durable" {
				clear(m.objects)
			}
			return m, nil
		}}
	}
}

func TestSuitePassesACorrectStore(t *testing.T) { objectstoretest.Run(t, withFault("")) }

func TestSuiteFailsBrokenStores(t *testing.T) {
	faults := []conformancetest.Fault[objectstoretest.Fixture]{
		{Name: "Put keeps its argument", Promise: "does not change or keep", Symptom: `"large" has`},
		{Name: "Put writes in place", Promise: "all or nothing", Symptom: "not what any Put stored"},
		{Name: "Put returns before it is durable", Promise: "outlasts a crash", Symptom: "List yields 0 keys"},
		{Name: "an absent object is any error", Promise: "ErrNotFound", Symptom: "no such key"},
		{Name: "a range past the end is an error", Promise: "less if the object ends first", Symptom: "not satisfiable"},
		{Name: "Get returns its own memory", Promise: "the caller owns", Symptom: `"key" has`},
		{Name: "deleting an absent key fails", Promise: "counts an absent one", Symptom: "Delete has failed"},
		{Name: "Delete gives up in silence", Promise: "context has ended", Symptom: "still exists"},
		{Name: "List reads one page", Promise: "any number of keys", Symptom: "List yields 1000 keys"},
	}
	for i, fault := range faults {
		faults[i].Open = withFault(fault.Name)
	}
	conformancetest.Expect(t, objectstoretest.Contracts(), faults)
}
