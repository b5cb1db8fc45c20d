package main

import (
	"slices"
	"sort"
	"time"
)

// dueQueue orders keys by when they are due, as an index on a column of times
// does in a database. The zero value is empty.
type dueQueue[K comparable] struct {
	entries []entry[K] // by time, and then by arrival
	times   map[K]time.Time
}

type entry[K comparable] struct {
	key K
	at  time.Time
}

// until returns the entries that are due by then. They are valid until a change.
func (t *dueQueue[K]) until(then time.Time) []entry[K] {
	return t.entries[:sort.Search(len(t.entries), func(i int) bool { return t.entries[i].at.After(then) })]
}

func (t *dueQueue[K]) set(key K, at time.Time) {
	t.remove(key)
	if t.times == nil {
		t.times = map[K]time.Time{}
	}
	t.times[key] = at
	t.entries = slices.Insert(t.entries, len(t.until(at)), entry[K]{key, at})
}

func (t *dueQueue[K]) remove(key K) {
	at, ok := t.times[key]
	if !ok {
		return
	}
	i := len(t.until(at)) - 1
	for t.entries[i].key != key {
		i--
	}
	t.entries = slices.Delete(t.entries, i, i+1)
	delete(t.times, key)
}
