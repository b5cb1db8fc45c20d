package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"hash"
	"strings"
)

// scram is the state between the two steps of SCRAM (RFC 5802, KIP-84). They are
// implemented here because a strict library refuses the nonce that librdkafka sent until
// 2.6.1.
type scram struct {
	hash func() hash.Hash
	keys Credential // a decoy for an unknown user

	header             string // GS2, with its last comma
	clientNonce, nonce string
	transcript         string // the first two messages without the header: the start of the RFC's AuthMessage
}

// scramFirst takes "n,[a=NAME],n=NAME,r=NONCE[,extensions]". A name is not
// unescaped, as no user's has a character that is escaped.
func (l *Login) scramFirst(_ context.Context, message string) (string, error) {
	fields := strings.SplitN(message, ",", 5)
	if len(fields) < 4 {
		return "", l.malformed()
	}
	name, hasName := strings.CutPrefix(fields[2], "n=")
	clientNonce, hasNonce := strings.CutPrefix(fields[3], "r=")
	switch binding, authzID := fields[0], fields[1]; {
	case !hasName || !hasNonce || clientNonce == "":
		return "", l.malformed()
	case binding != "n" && binding != "y":
		return "", fmt.Errorf("%w: channel binding is not supported", ErrDenied)
	case authzID != "" && authzID != "a="+name:
		return "", errImpersonation
	}

	v := l.claim(name, l.mechanism)
	s := scram{hash: l.mechanism.hash(), keys: v, header: fields[0] + "," + fields[1] + ",", clientNonce: clientNonce, nonce: clientNonce + rand.Text()}
	challenge := fmt.Sprintf("r=%s,s=%s,i=%d", s.nonce, base64.StdEncoding.EncodeToString(v.Salt), v.Iterations)
	s.transcript = message[len(s.header):] + "," + challenge

	l.next = func(_ context.Context, message string) (string, error) { return l.scramFinal(s, message) }
	return challenge, nil
}

// scramFinal takes "c=HEADER,r=NONCE[,extensions],p=PROOF".
func (l *Login) scramFinal(s scram, message string) (string, error) {
	signed, encoded, _ := strings.Cut(message, ",p=")
	proof, err := base64.StdEncoding.DecodeString(encoded)
	fields := strings.SplitN(signed, ",", 3)
	switch {
	case err != nil || len(proof) != s.hash().Size() || len(fields) < 2,
		fields[0] != "c="+base64.StdEncoding.EncodeToString([]byte(s.header)),
		fields[1] != "r="+s.nonce && fields[1] != "r="+s.clientNonce+s.nonce: // the latter is librdkafka's
		return "", l.malformed()
	}

	transcript := s.transcript + "," + signed
	clientKey := make([]byte, len(proof))
	subtle.XORBytes(clientKey, proof, hmacSum(s.hash, s.keys.Stored, transcript))
	l.authenticated = hmac.Equal(digest(s.hash, clientKey), s.keys.Stored)
	if !l.authenticated {
		return "", errWrongPassword
	}
	return "v=" + base64.StdEncoding.EncodeToString(hmacSum(s.hash, s.keys.Server, transcript)), nil
}
