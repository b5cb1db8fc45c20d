package differential

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"hash"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/test/harness"
)

type (
	upsertion          = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	credentialDeletion = kmsg.AlterUserSCRAMCredentialsRequestDeletion
)

// The numbers of the SCRAM mechanisms.
const scram256, scram512 = 1, 2

// credential is one for [saslPassword].
func (s *scenario) credential(user string, mechanism int8) upsertion {
	const salt, iterations = "sixteen bytes ok", 4096
	newHash := map[bool]func() hash.Hash{false: sha256.New, true: sha512.New}[mechanism == scram512]
	salted, err := pbkdf2.Key(newHash, saslPassword, []byte(salt), iterations, newHash().Size())
	harness.Must(s.t, err)
	return upsertion{Name: user, Mechanism: mechanism, Iterations: iterations, Salt: []byte(salt), SaltedPassword: salted}
}

func upsert(credentials ...upsertion) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: credentials}
}

func deleteCredentials(credentials ...credentialDeletion) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: credentials}
}

func describeCredentials(users ...string) *kmsg.DescribeUserSCRAMCredentialsRequest {
	req := &kmsg.DescribeUserSCRAMCredentialsRequest{}
	for _, user := range users {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: user})
	}
	return req
}

func alterCredentialsEdges(s *scenario) {
	user := s.prefix + "u"
	first, second := s.credential(user, scram256), s.credential(user, scram512)
	both := upsert(first)
	both.Deletions = []credentialDeletion{{Name: user, Mechanism: scram256}}
	requests := []*kmsg.AlterUserSCRAMCredentialsRequest{
		upsert(), deleteCredentials(both.Deletions...), upsert(first), upsert(second), upsert(first, first), upsert(first, second), both,
		upsert(s.credential("", scram256)), upsert(s.credential(user, 0)), upsert(s.credential(user, 3)), upsert(s.credential(s.prefix+" \n", scram256)),
		deleteCredentials(credentialDeletion{Mechanism: scram256}), deleteCredentials(credentialDeletion{Name: user}),
	}
	for _, iterations := range []int32{-1, 0, 4095, 16384, 16385} {
		first.Iterations = iterations
		requests = append(requests, upsert(first))
	}
	for _, mechanism := range []int8{scram256, scram256, scram512} {
		requests = append(requests, deleteCredentials(credentialDeletion{Name: user, Mechanism: mechanism}))
	}
	for _, req := range requests {
		s.send(req)
		s.send(describeCredentials(user))
	}
}

func describeCredentialsEdges(s *scenario) {
	a, b := s.prefix+"a", s.prefix+"b"
	s.send(upsert(s.credential(a, scram256), s.credential(b, scram512)))
	s.send(upsert(s.credential(a, scram512)))
	for _, users := range [][]string{nil, {a}, {a, b, unknownUser}, {a, a}, {""}} {
		s.send(describeCredentials(users...))
	}
	s.send(&kmsg.DescribeUserSCRAMCredentialsRequest{Users: []kmsg.DescribeUserSCRAMCredentialsRequestUser{}})
}

func randomAlterCredentials(s *scenario) {
	user, mechanism := s.prefix+pick(s, "u", "v"), pick[int8](s, scram256, scram512)
	s.send(pick(s, upsert(s.credential(user, mechanism)), deleteCredentials(credentialDeletion{Name: user, Mechanism: mechanism})))
}

func randomDescribeCredentials(s *scenario) { s.send(describeCredentials(s.prefix+"u", s.prefix+"v")) }
