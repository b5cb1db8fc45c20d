// Package oauthtest runs an OpenID Connect issuer for tests.
package oauthtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Audience is that of an [Issuer]'s tokens.
const Audience = "ebb"

// Issuer publishes one key on loopback. It is also a token endpoint for the client credentials
// grant, where the client id is the subject.
type Issuer struct {
	URL string
	// Lifetime is that of the endpoint's tokens.
	Lifetime time.Duration
	// Away makes each request fail.
	Away atomic.Bool
	// KeyRequests and Issued count the requests for the key set, and for tokens.
	KeyRequests, Issued atomic.Int32

	t   testing.TB
	key atomic.Pointer[jose.JSONWebKey]
}

// Start runs an issuer until the test ends.
func Start(t testing.TB) *Issuer {
	i := New(t, "")
	server := httptest.NewServer(i)
	t.Cleanup(server.Close)
	i.URL = server.URL
	return i
}

// New returns an issuer that does not listen.
func New(t testing.TB, url string) *Issuer {
	i := &Issuer{URL: url, Lifetime: time.Hour, t: t}
	i.Rotate()
	return i
}

// Rotate replaces the key.
func (i *Issuer) Rotate() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	i.must(err)
	i.key.Store(&jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: string(jose.ES256), Use: "sig"})
}

func (i *Issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch answer := json.NewEncoder(w); {
	case i.Away.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.URL.Path == "/.well-known/openid-configuration":
		_ = answer.Encode(map[string]string{"issuer": i.URL, "jwks_uri": i.URL + "/keys"})
	case r.URL.Path == "/keys":
		i.KeyRequests.Add(1)
		key, err := i.key.Load().Public().MarshalJSON()
		i.must(err)
		_ = answer.Encode(map[string][]json.RawMessage{"keys": {[]byte(`{"kty": "of a later standard"}`), key}})
	case r.URL.Path == "/token":
		i.Issued.Add(1)
		subject, _, _ := r.BasicAuth()
		_ = answer.Encode(map[string]string{"access_token": i.Token(subject, i.Lifetime), "token_type": "Bearer"})
	default:
		http.NotFound(w, r)
	}
}

// Claims returns those of a good token.
func (i *Issuer) Claims(subject string, lifetime time.Duration) jwt.Claims {
	return jwt.Claims{
		Issuer: i.URL, Subject: subject, Audience: jwt.Audience{"another", Audience},
		IssuedAt: jwt.NewNumericDate(time.Now()), Expiry: jwt.NewNumericDate(time.Now().Add(lifetime)),
	}
}

// Sign returns a token with the current key.
func (i *Issuer) Sign(claims jwt.Claims) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: i.key.Load()}, nil)
	i.must(err)
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	i.must(err)
	return token
}

// Token returns a good one.
func (i *Issuer) Token(subject string, lifetime time.Duration) string {
	return i.Sign(i.Claims(subject, lifetime))
}

// BadTokens returns tokens that must be refused, each under a part of the message that says why.
func (i *Issuer) BadTokens(subject string) map[string]string {
	with := func(change func(*jwt.Claims)) string {
		claims := i.Claims(subject, time.Hour)
		change(&claims)
		return i.Sign(claims)
	}
	good := strings.Split(i.Token(subject, time.Hour), ".")
	other := strings.Split(i.Token("other", time.Hour), ".")
	return map[string]string{
		"has expired":          i.Token(subject, -time.Second),
		"no expiry":            with(func(c *jwt.Claims) { c.Expiry = nil }),
		"not valid yet":        with(func(c *jwt.Claims) { c.NotBefore = jwt.NewNumericDate(time.Now().Add(10 * time.Minute)) }),
		"another audience":     with(func(c *jwt.Claims) { c.Audience = jwt.Audience{"another"} }),
		"another issuer":       with(func(c *jwt.Claims) { c.Issuer += "/other" }),
		"JWT that is signed":   base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + good[1] + ".",
		"is not signed with":   other[0] + "." + good[1] + "." + other[2],
		"of the issuer's keys": New(i.t, i.URL).Token(subject, time.Hour),
	}
}

func (i *Issuer) must(err error) {
	if err != nil {
		i.t.Error(err)
	}
}
