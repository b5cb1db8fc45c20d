package testenv

import (
	"flag"
	"testing"
)

// DefaultFlags sets those of some flags that the command line has not, such as the size of a
// property test. Call it before t.Parallel.
func DefaultFlags(t testing.TB, values map[string]string) {
	t.Helper()
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range values {
		if given[name] {
			continue
		}
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
}
