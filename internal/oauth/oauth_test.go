package oauth

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/ebbstream/ebb/internal/oauth/oauthtest"
	"github.com/ebbstream/ebb/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// inProcess reaches a handler without a socket, so that the clock can be fake.
type inProcess struct{ http.Handler }

func (h inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	h.ServeHTTP(answer, r)
	return answer.Result(), nil
}

type rig struct {
	*oauthtest.Issuer
	t        *testing.T
	verifier *Verifier
	logs     testenv.Logs
}

func newRig(t *testing.T) *rig {
	r := &rig{Issuer: oauthtest.New(t, "https://issuer.invalid"), t: t}
	r.verifier = NewVerifier(r.URL, oauthtest.Audience, r.logs.Logger())
	r.verifier.keys.client.Transport = inProcess{r.Issuer}
	return r
}

func (r *rig) accepts(token string) {
	r.t.Helper()
	if subject, expires, err := r.verifier.Verify(r.t.Context(), token); err != nil || subject != "ann" || !expires.After(time.Now()) {
		r.t.Errorf("got %q until %v, %v", subject, expires, err)
	}
}

func (r *rig) refuses(token, cause string) {
	r.t.Helper()
	if _, _, err := r.verifier.Verify(r.t.Context(), token); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), cause) {
		r.t.Errorf("got %v, want a refusal with %q", err, cause)
	}
}

func TestOnlyAGoodTokenIsAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.accepts(r.Token("ann", time.Hour))
		for cause, token := range r.BadTokens("ann") {
			r.refuses(token, cause)
		}
		r.refuses(strings.Repeat("a", MaxToken+1), "the limit is 16384")
		symmetric, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: make([]byte, 32)}, nil)
		token, _ := jwt.Signed(symmetric).Claims(r.Claims("ann", time.Hour)).Serialize()
		r.refuses(token, "signed with RSA")
	})
}

func TestANewKeyWorksAtOnceAndAWithdrawnOneSoonDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.accepts(r.Token("ann", time.Hour))
		r.Rotate()
		old := r.Token("ann", time.Hour)
		r.accepts(old)
		r.Rotate()
		r.accepts(old)
		if got := r.KeyRequests.Load(); got != 2 {
			t.Errorf("got %d requests, want one for each key that was used", got)
		}
		time.Sleep(keysMaxAge)
		r.refuses(old, "issuer's keys")
	})
}

func TestForgedTokensCauseOneRequestASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newRig(t), time.Now()
		forged := oauthtest.New(t, r.URL).Token("ann", time.Hour)
		var clients sync.WaitGroup
		for range 50 {
			clients.Go(func() {
				for range 4 {
					r.refuses(forged, "issuer's keys")
				}
			})
		}
		clients.Wait()
		if got, most := r.KeyRequests.Load(), 1+int32(time.Since(began)/fetchInterval); got > most || most > 8 {
			t.Errorf("got %d requests in %v", got, time.Since(began))
		}
	})
}

func TestWhileTheIssuerIsAwayKnownKeysWorkAndNoTokenIsRefusedForItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		known := r.Token("ann", time.Hour)
		r.accepts(known)
		r.Rotate()
		r.Away.Store(true)
		time.Sleep(2 * keysMaxAge)
		r.accepts(known)
		if _, _, err := r.verifier.Verify(t.Context(), r.Token("ann", time.Hour)); err == nil || errors.Is(err, ErrInvalid) {
			t.Errorf("a new key: got %v, want an error after which a client tries again", err)
		}
		if warnings := r.logs.Find(slog.LevelWarn, "can't fetch"); len(warnings) != 1 {
			t.Errorf("got the warnings %v, want one", warnings)
		}
		r.Away.Store(false)
		r.accepts(r.Token("ann", time.Hour))
	})
}

func TestKeysComeOnlyFromAnAddressThatCanBeTrusted(t *testing.T) {
	for url, good := range map[string]bool{
		"https://a.example/realm": true, "http://127.0.0.1:1": true, "http://[::1]": true, "http://localhost": true,
		"http://a.example": false, "a.example": false, "https://u:p@a.example": false, "file:///keys": false, "": false,
	} {
		if err := CheckURL(url); (err == nil) != good {
			t.Errorf("%q: got %v", url, err)
		}
	}
	for document, cause := range map[string]string{
		`{"issuer": "https://issuer.invalid", "jwks_uri": "http://issuer.invalid/keys"}`: "neither https",
		`{"issuer": "https://other.invalid", "jwks_uri": "https://issuer.invalid/keys"}`: "calls itself",
		`<html>`: "invalid character",
	} {
		r := newRig(t)
		r.verifier.keys.client.Transport = inProcess{http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(document)) })}
		if _, _, err := r.verifier.Verify(t.Context(), r.Token("ann", time.Hour)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", document, err, cause)
		}
	}
}
