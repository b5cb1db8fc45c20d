package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/auth"
)

// scramMechanisms are numbered from 1 in the requests of KIP-554.
func scramMechanisms() []auth.Mechanism { return []auth.Mechanism{auth.ScramSHA256, auth.ScramSHA512} }

func describeUserScramCredentialsAPI() api {
	return handle(versions{0, 0}, query, (*Server).describeUserScramCredentials)
}

func (s *Server) describeUserScramCredentials(
	ctx context.Context, client session, req *kmsg.DescribeUserSCRAMCredentialsRequest, resp *kmsg.DescribeUserSCRAMCredentialsResponse,
) error {
	var names []string
	for _, user := range req.Users {
		names = append(names, user.Name)
	}
	state, err := s.latestAccess(ctx, client)
	if resp.ErrorCode, resp.ErrorMessage = s.codeAndMessage(req, err); err != nil {
		for range names {
			resp.Results = append(resp.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{ErrorCode: resp.ErrorCode, ErrorMessage: resp.ErrorMessage})
		}
		return nil
	}
	if len(names) == 0 {
		for _, user := range state.Users {
			if len(credentialInfos(user)) > 0 {
				names = append(names, user.Name)
			}
		}
	}
	named := countByKey(names, func(name string) string { return name })
	for _, name := range distinct(names) {
		user, _ := state.User(name)
		out := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		switch infos := credentialInfos(user); {
		case named[name] > 1:
			out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, refuse(kerr.DuplicateResource, "the request names this user more than once"))
		case len(infos) == 0:
			out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, refuse(kerr.ResourceNotFound, "the user %q has no credentials", name))
		default:
			out.CredentialInfos = infos
		}
		resp.Results = append(resp.Results, out)
	}
	return nil
}

func credentialInfos(user auth.User) (infos []kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo) {
	for i, mechanism := range scramMechanisms() {
		if credential := user.Verifier.For(mechanism); credential.Exists() {
			infos = append(infos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(i + 1), Iterations: int32(credential.Iterations)})
		}
	}
	return infos
}

func alterUserScramCredentialsAPI() api {
	return handle(versions{0, 0}, exclusive, (*Server).alterUserScramCredentials)
}

// credentialChange is all that a request asks for one user.
type credentialChange struct {
	credentials map[auth.Mechanism]auth.Credential
	err         error
}

// add takes the zero credential for a deletion.
func (c *credentialChange) add(number int8, credential func(auth.Mechanism) (auth.Credential, error)) {
	if number < 1 || int(number) > len(scramMechanisms()) {
		c.err = refuse(kerr.UnsupportedSaslMechanism, "%d is not the number of a SCRAM mechanism", number)
		return
	}
	mechanism := scramMechanisms()[number-1]
	next, err := credential(mechanism)
	if _, repeated := c.credentials[mechanism]; repeated {
		err = refuse(kerr.DuplicateResource, "the request changes this user's credential for %s more than once", mechanism)
	}
	c.credentials[mechanism], c.err = next, cmp.Or(c.err, err)
}

// alterUserScramCredentials applies all of a user's changes or none.
func (s *Server) alterUserScramCredentials(
	ctx context.Context, client session, req *kmsg.AlterUserSCRAMCredentialsRequest, resp *kmsg.AlterUserSCRAMCredentialsResponse,
) error {
	changes := map[string]*credentialChange{}
	changeOf := func(name string) *credentialChange {
		if changes[name] == nil {
			changes[name] = &credentialChange{credentials: map[auth.Mechanism]auth.Credential{}}
			resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: name})
		}
		return changes[name]
	}
	for _, in := range req.Deletions {
		changeOf(in.Name).add(in.Mechanism, func(auth.Mechanism) (auth.Credential, error) { return auth.Credential{}, nil })
	}
	for _, in := range req.Upsertions {
		changeOf(in.Name).add(in.Mechanism, func(m auth.Mechanism) (auth.Credential, error) {
			return auth.NewCredential(m, in.SaltedPassword, in.Salt, int(in.Iterations))
		})
	}
	denied := client.checkCluster()
	for i := range resp.Results {
		out := &resp.Results[i]
		err := cmp.Or(denied, changes[out.User].err)
		if err == nil {
			err = s.cfg.ControlPlane.Access.SetCredentials(ctx, out.User, changes[out.User].credentials)
		}
		out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, err)
	}
	if denied == nil {
		s.refreshAccess(ctx)
	}
	return nil
}
