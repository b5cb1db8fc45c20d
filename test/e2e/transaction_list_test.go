package e2e

import (
	"testing"

	"github.com/ebbstream/ebb/test/harness"
)

func TestListingTooManyTransactionalIDsNamesTheCause(t *testing.T) {
	t.Parallel()
	s := harness.EmbeddedStack(t)
	s.Start().Stop()
	s.OpenRawDB().Exec(`
		WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
		INSERT INTO transactions (name, producer_id) SELECT 'idle-' || i, i FROM n`)
	serve := s.ServeCommand("--jobs=none")
	serve.Program = harness.PlainBinary(t) // the race detector would make the list take longer than a request may
	cli(s.StartAs(serve), "transaction list --all").Fails(t, 1, "too many", "transaction describe")
}
