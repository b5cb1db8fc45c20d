package differential

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var numbers = regexp.MustCompile(`[0-9][0-9a-f]*`)

// tally counts what all scenarios have sent and found.
type tally struct {
	requests atomic.Int64
	known    []*excuse

	mu      sync.Mutex
	sent    map[apiVersion]bool
	seen    map[excusedAPI]int
	unknown map[string]int // by kind
	tenants map[verdict]int
}

type apiVersion struct {
	key     kmsg.Key
	version int16
}

// verdict is what Kafka's authorizer said of a request.
type verdict struct {
	key     kmsg.Key
	refused bool
}

type excusedAPI struct {
	*excuse
	key kmsg.Key
}

func newTally() *tally {
	y := &tally{sent: map[apiVersion]bool{}, seen: map[excusedAPI]int{}, unknown: map[string]int{}, tenants: map[verdict]int{}}
	for _, known := range knownDifferences() {
		for i := range known.shows {
			y.known = append(y.known, &known.shows[i])
		}
	}
	return y
}

func (y *tally) countRequest(req kmsg.Request) {
	y.requests.Add(1)
	y.mu.Lock()
	defer y.mu.Unlock()
	y.sent[apiVersion{kmsg.Key(req.Key()), req.GetVersion()}] = true
}

func (y *tally) countTenants(req kmsg.Request, refused bool) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.tenants[verdict{kmsg.Key(req.Key()), refused}]++
}

// match returns what the list says of d, or nil.
func (y *tally) match(d difference) *excuse {
	field := d.field()
	for _, e := range y.known {
		if e.covers(d, field) {
			y.mu.Lock()
			y.seen[excusedAPI{e, kmsg.Key(d.request.Key())}]++
			y.mu.Unlock()
			return e
		}
	}
	return nil
}

// firstOfItsKind counts an unknown difference. Those that differ only in numbers are of one kind.
func (y *tally) firstOfItsKind(d difference) bool {
	kind := fmt.Sprintf("%s %q: Kafka has %s, Ebb has %s", kmsg.NameForKey(d.request.Key()), d.field(),
		numbers.ReplaceAllString(d.kafka, "N"), numbers.ReplaceAllString(d.ebb, "N"))
	y.mu.Lock()
	defer y.mu.Unlock()
	y.unknown[kind]++
	return y.unknown[kind] == 1
}

func (y *tally) wantEveryVersionSent(t *testing.T, listed map[kmsg.Key]versionRange) {
	for key, versions := range listed {
		for v := versions.oldest; v <= versions.newest; v++ {
			if !y.sent[apiVersion{key, v}] {
				t.Errorf("Ebb lists %s v%d, but no edge case sends it", key.Name(), v)
			}
		}
	}
}

func (y *tally) wantEveryKnownDifferenceSeen(t *testing.T) {
	for _, e := range y.known {
		for _, key := range e.apis {
			if y.seen[excusedAPI{e, key}] == 0 {
				t.Errorf("no edge case shows this known difference: %s %q: Kafka has %s, Ebb has %s", key.Name(), e.field, e.kafka, e.ebb)
			}
		}
	}
}

func (y *tally) logCounts(t *testing.T) {
	for _, kind := range slices.Sorted(maps.Keys(y.unknown)) {
		t.Logf("%d times: %s", y.unknown[kind], kind)
	}
}

// logTenants also shows that the rules were tried both ways, if the run was long enough for that.
func (y *tally) logTenants(t *testing.T) {
	const enough = 10_000
	var served, refused int
	for _, g := range generators() {
		served, refused = served+y.tenants[verdict{g.key, false}], refused+y.tenants[verdict{g.key, true}]
	}
	t.Logf("of the tenants' requests, %d were served and %d refused", served, refused)
	if served+refused < enough {
		return
	}
	neverRefused := apis{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.DescribeCluster, kmsg.ListGroups, kmsg.ListTransactions}
	for _, g := range generators() {
		if !slices.Contains(neverRefused, g.key) && min(y.tenants[verdict{g.key, false}], y.tenants[verdict{g.key, true}]) == 0 {
			t.Errorf("%s was not both served and refused", g.key.Name())
		}
	}
}
