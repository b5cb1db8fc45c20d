package cleaner

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	maxFailedKeys = 20_000

	// failedKeyTTL is when a key that has not been claimed again is taken to have
	// been deleted by another cleaner.
	failedKeyTTL = time.Hour
)

// failedKeys is the keys whose last delete failed. A call that fails as a whole does
// not say which key is at fault, if any is, so each failure halves the calls that
// its keys may be in. A key that fails every call ends up alone, and the others
// are deleted on the way.
//
// Forgetting a key is safe: it goes into an ordinary call again.
type failedKeys struct{ byKey map[string]failedKey }

type failedKey struct {
	failures int
	maxKeys  int // in its next call
	claimed  time.Time
}

// split splits claimed objects into those that have not failed and those that have.
func (s *failedKeys) split(claimed []Object) (fresh, failed []Object) {
	for _, object := range claimed {
		known, ok := s.byKey[object.Key]
		if !ok {
			fresh = append(fresh, object)
			continue
		}
		known.claimed = time.Now()
		s.byKey[object.Key] = known
		failed = append(failed, object)
	}
	return fresh, failed
}

// add notes a failure of key. At the limit it drops the new key and keeps the known ones,
// so that their bisection finishes.
func (s *failedKeys) add(key string, maxKeys int) {
	if known, ok := s.byKey[key]; ok || len(s.byKey) < maxFailedKeys {
		s.byKey[key] = failedKey{failures: known.failures + 1, maxKeys: maxKeys, claimed: time.Now()}
	}
}

func (s *failedKeys) remove(key string) { delete(s.byKey, key) }

func (s *failedKeys) expire() {
	maps.DeleteFunc(s.byKey, func(_ string, known failedKey) bool { return time.Since(known.claimed) > failedKeyTTL })
}

// calls groups failed keys into delete calls. Those that have failed least come
// first, so keys that always fail do not starve the others.
func (s *failedKeys) calls(objects []Object) [][]Object {
	slices.SortStableFunc(objects, func(a, b Object) int {
		x, y := s.byKey[a.Key], s.byKey[b.Key]
		return cmp.Or(cmp.Compare(x.failures, y.failures), cmp.Compare(y.maxKeys, x.maxKeys))
	})
	var calls [][]Object
	for len(objects) > 0 {
		limit, n := s.byKey[objects[0].Key].maxKeys, 1
		for n < min(limit, len(objects)) && s.byKey[objects[n].Key].maxKeys == limit {
			n++
		}
		calls, objects = append(calls, objects[:n:n]), objects[n:]
	}
	return calls
}
