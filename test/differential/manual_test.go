package differential

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

// pageItems returns the bullets and the table rows under "Differences from Kafka", each on one line.
func pageItems(t *testing.T) (items []string) {
	page, err := os.ReadFile("../../docs/compatibility.md")
	harness.Must(t, err)
	_, section, _ := strings.Cut(string(page), "\n## Differences from Kafka\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for line := range strings.Lines(strings.ReplaceAll(section, "\n  ", " ")) {
		if strings.HasPrefix(line, "|---") {
			items = items[:len(items)-1] // the head of the table
		} else if strings.HasPrefix(line, "- ") || strings.HasPrefix(line, "| ") {
			items = append(items, strings.TrimSpace(line))
		}
	}
	return items
}

func TestTheManualHasExactlyTheKnownDifferences(t *testing.T) {
	items, known := pageItems(t), knownDifferences()
	for _, k := range known {
		if found := slices.DeleteFunc(slices.Clone(items), func(item string) bool { return !strings.Contains(item, k.page) }); len(found) != 1 {
			t.Errorf("%d items of the manual have the words %q, want 1", len(found), k.page)
		}
	}
	for _, item := range items {
		if !slices.ContainsFunc(known, func(k knownDifference) bool { return strings.Contains(item, k.page) }) {
			t.Errorf("this item of the manual is not a known difference: %s", item)
		}
	}
}

func TestEachKnownDifferenceIsExplainedAndNarrow(t *testing.T) {
	for _, k := range knownDifferences() {
		if k.reason == "" || (len(k.shows) == 0) == (k.unseen == "") {
			t.Errorf("%q needs a reason, and either how it shows or why it can't", k.page)
		}
		for _, e := range k.shows {
			if len(e.apis) == 0 || e.kafka == "" || e.ebb == "" || e.kafka == anyValue && e.ebb == anyValue && e.when == nil {
				t.Errorf("%q needs an API, and values or a condition, for the field %q", k.page, e.field)
			}
		}
	}
}
