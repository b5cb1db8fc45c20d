package admin

import (
	"maps"
	"net/url"
	"reflect"
	"slices"
	"testing"
)

// A parameter that is ignored would widen a cancel.
func FuzzDelayedQueryLosesNoParameter(f *testing.F) {
	for _, seed := range []string{
		"", "partition=0&key=a%00b&from=1&until=2&all=true&after=1.2.3&limit=1000", "from=0", "key=", "key=a&key=b", "key=a;all=true", "after=1.2.%2B3",
	} {
		f.Add(seed)
	}
	names := func(query string) []string {
		values, _ := url.ParseQuery(query)
		return slices.Sorted(maps.Keys(values))
	}
	f.Fuzz(func(t *testing.T, raw string) {
		q, err := parseDelayedQuery(raw)
		if err != nil {
			return
		}
		again, err := parseDelayedQuery(q.Encode())
		if err != nil || !reflect.DeepEqual(again, q) || !slices.Equal(names(raw), names(q.Encode())) {
			t.Fatalf("%q is taken for %q, which gives %+v, %v", raw, q.Encode(), again, err)
		}
		if token, err := parsePageToken(q.After); err == nil && q.After != "" && token.encode(&token.after) != q.After {
			t.Fatalf("%q is taken for %+v", q.After, token)
		}
	})
}
