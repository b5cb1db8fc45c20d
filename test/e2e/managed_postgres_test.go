package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/certs/certstest"
	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// manualSection returns the text between a heading of a page and the next heading.
func manualSection(t testing.TB, page, heading string) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + page)
	harness.Must(t, err)
	_, section, found := strings.Cut(string(text), "# "+heading+"\n")
	if !found {
		t.Fatalf("%s has no heading %q", page, heading)
	}
	section, _, _ = strings.Cut(section, "\n##")
	return section
}

func TestTheManualSetsUpAManagedPostgresWithoutASuperuser(t *testing.T) {
	t.Parallel()
	pair := certstest.New(t, "database")
	authority, _ := pair.Write(t, t.TempDir())
	address := testenv.ManagedPostgres(t, pair.Cert, pair.Key, harness.SecretMark)
	url := func(login, database, parameters string) string {
		return "postgres://" + login + "@" + address + "/" + database + "?sslmode=verify-full" + parameters
	}
	trusted := "&sslrootcert=" + authority

	manual := manualSection(t, "operations.md", "PostgreSQL")
	_, script, _ := strings.Cut(manual, "```sql\n")
	script, _, _ = strings.Cut(script, "```")
	session := (&harness.Stack{T: t, Database: url("admin:"+harness.SecretMark, "postgres", trusted)}).PostgresConn()
	for statement := range strings.Lines(script) {
		mustExec(t, session, statement)
	}
	harness.WantText(t, manual, "sslrootcert=")

	const login = "ebb:..." // as the manual prints it
	s := &harness.Stack{T: t, Store: testenv.S3(t)}
	s.Flags = []string{"--object-store", s.Store}
	s.ServeCommand("--control-plane", url(login, "ebb", "")).Fails(t, 1, "signed by unknown authority")
	b := s.Start("--control-plane", url(login, "ebb", trusted))
	b.Write("orders", "one")
	harness.WantEqual(t, "records", asLines(b.Read("orders", 1)), "one\n")
	b.DeleteTopic("orders")
	s.AwaitOnlyMarker()
	wantNoFailedCycle(b)
	b.Stop()
}
