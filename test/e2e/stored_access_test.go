package e2e

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ebbstream/ebb/test/harness"
)

// scramUser is made through Kafka's API, with a credential for SCRAM-SHA-512 only.
const scramUser = "team"

// fillAccess leaves anonymous clients all that the other checks of a data set need.
func fillAccess(b *harness.Broker) {
	for _, line := range []string{
		"acl allow ANONYMOUS all --topic * --group * --transactional-id * --cluster",
		"acl deny * read,write --topic-prefix secret. --host 10.0.0.0/8",
		"quota set --user shop --default-client-id --produce 1MiB",
		"quota set --client-id replay --fetch 5000000000",
		"user set ci --role admin --external --keep-password",
	} {
		runClientCommand(b, strings.Fields(line)...)
	}
	altered, err := b.Admin().AlterUserSCRAMs(harness.Context(b.T), nil,
		[]kadm.UpsertSCRAM{{User: scramUser, Mechanism: kadm.ScramSha512, Iterations: 8192, Password: storedPassword(scramUser)}})
	harness.Must(b.T, errors.Join(err, altered.Error()))
}

func accessContents(b *harness.Broker) (lines []string) {
	type rule struct{ Permission, Principal, Host, Operation, Resource, Pattern, Name string }
	type quota struct {
		User            string `json:"user"`
		DefaultUser     bool   `json:"default_user"`
		ClientID        string `json:"client_id"`
		DefaultClientID bool   `json:"default_client_id"`
		Produce         int64  `json:"producer_byte_rate"`
		Fetch           int64  `json:"consumer_byte_rate"`
	}
	for _, r := range harness.AnswerTo[struct{ ACLs []rule }](b, "/v1/acls").ACLs {
		lines = append(lines, fmt.Sprintf("acl %+v", r))
	}
	for _, q := range harness.AnswerTo[struct{ Quotas []quota }](b, "/v1/quotas").Quotas {
		lines = append(lines, fmt.Sprintf("quota %+v", q))
	}
	return lines
}
