package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ebbstream/ebb/test/harness"
)

const saslUser, saslPassword, unknownUser = "alice", "correct horse", "stranger"

// onSASLListeners runs steps on new connections that need a login.
func (s *scenario) onSASLListeners(steps func(kafka, ebb *conn)) {
	kafka, ebb := &conn{addr: s.rig.kafka.saslAddr}, &conn{addr: s.rig.ebb.saslAddr}
	defer kafka.close()
	defer ebb.close()
	steps(kafka, ebb)
	// This is answered only after a login, and shows whether the connection has survived.
	s.finish(s.begin(kmsg.NewPtrListPartitionReassignmentsRequest(), kafka, ebb))
}

func saslEdges(s *scenario) {
	handshake := func(mechanism string) kmsg.Request {
		return &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}
	}
	authenticate := func(text string) kmsg.Request {
		return &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(text)}
	}
	s.atEachVersion(handshake("SCRAM-SHA-256"), authenticate("x"))
	for _, requests := range [][]kmsg.Request{
		{}, {apiVersions("test", "1", nil, -1)}, {handshake("GSSAPI")}, {handshake("PLAIN")}, {handshake("")}, {handshake("scram-sha-256")}, {authenticate("x")},
		{handshake("SCRAM-SHA-256"), handshake("SCRAM-SHA-256")}, {handshake("SCRAM-SHA-256"), authenticate("")}, {handshake("SCRAM-SHA-256"), authenticate("x")},
	} {
		s.onSASLListeners(func(kafka, ebb *conn) {
			for _, req := range requests {
				s.finish(s.begin(req, kafka, ebb))
			}
		})
	}
	for _, user := range []scram.Auth{{User: saslUser, Pass: saslPassword}, {User: saslUser, Pass: "wrong"}, {User: unknownUser, Pass: "wrong"}} {
		for _, mechanism := range []sasl.Mechanism{user.AsSha256Mechanism(), user.AsSha512Mechanism()} {
			for _, version := range append(s.versions(kmsg.SASLAuthenticate), rawSASL) {
				s.onSASLListeners(func(kafka, ebb *conn) { s.logIn(kafka, ebb, user.User, mechanism, version) })
			}
		}
	}
}

// rawSASL stands for the messages without a request that follow SaslHandshake v0.
const rawSASL = -1

// logIn compares each step, though each broker is sent the proof for its own challenge.
func (s *scenario) logIn(kafka, ebb *conn, user string, mechanism sasl.Mechanism, version int16) {
	s.finish(s.begin(&kmsg.SASLHandshakeRequest{Version: min(version+1, 1), Mechanism: mechanism.Name()}, kafka, ebb))
	fromKafka, fromEbb := s.authenticate(kafka, mechanism, version), s.authenticate(ebb, mechanism, version)
	for i := range min(len(fromKafka), len(fromEbb)) { // if one has fewer, its last differs
		s.judge(&kmsg.SASLAuthenticateRequest{Version: version, SASLAuthBytes: []byte(user)}, fromKafka[i], fromEbb[i])
	}
}

// authenticate returns the answers without their SASL messages, which the client has checked.
func (s *scenario) authenticate(c *conn, mechanism sasl.Mechanism, version int16) (answers []answer) {
	session, message, err := mechanism.Authenticate(s.t.Context(), c.addr)
	for done := false; !done; {
		harness.Must(s.t, err)
		a := s.sendSASL(c, message, version)
		answers = append(answers, a)
		resp, _ := a.response.(*kmsg.SASLAuthenticateResponse)
		if resp == nil || resp.ErrorCode != 0 {
			break
		}
		done, message, err = session.Challenge(resp.SASLAuthBytes)
		resp.SASLAuthBytes = nil
	}
	harness.Must(s.t, err)
	return answers
}

func (s *scenario) sendSASL(c *conn, message []byte, version int16) answer {
	if version != rawSASL {
		a, err := c.exchange(&kmsg.SASLAuthenticateRequest{Version: version, SASLAuthBytes: message})
		harness.Must(s.t, err)
		return a
	}
	harness.Must(s.t, c.writeFrame(message))
	challenge, err := c.readFrame()
	if isClosed(err) {
		return answer{closed: true}
	}
	harness.Must(s.t, err)
	return answer{response: &kmsg.SASLAuthenticateResponse{SASLAuthBytes: challenge}}
}

func randomSASL(s *scenario) {
	s.send(atAnyVersion(s, pick[kmsg.Request](s, &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}, &kmsg.SASLAuthenticateRequest{})))
}
