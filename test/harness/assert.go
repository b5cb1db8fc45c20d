package harness

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// WaitTimeout bounds every wait. It only has to tell a hang from a slow machine.
const WaitTimeout = 90 * time.Second

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantEqual fails the test, and lets it go on, if got is not want.
func WantEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.500q, want %.500q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// WantText fails the test, and lets it go on, for each part that text lacks.
func WantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// Await waits for done. what completes the sentence "gave up waiting for".
func Await(t testing.TB, what string, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(WaitTimeout):
		t.Fatalf("gave up waiting for %s", what)
	}
}
