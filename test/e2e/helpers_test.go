package e2e

import (
	"net/http"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// cli is a client command, given as one line, aimed at both ports of this broker.
func cli(b *harness.Broker, line string) harness.Command {
	return b.Ebb(strings.Fields(line)...).WithEnv("EBB_ADMIN=" + b.HTTP)
}

// asLines joins the values of records as `ebb consume` would.
func asLines(records []*kgo.Record) string {
	var text strings.Builder
	for _, record := range records {
		text.Write(record.Value)
		text.WriteByte('\n')
	}
	return text.String()
}

func isDelete(r *http.Request) bool { return testenv.IsBulkDelete(r) || r.Method == http.MethodDelete }
