package oauth

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/oauth/oauthtest"
)

func FuzzTokenThatTheIssuerHasNotSignedIsRefused(f *testing.F) {
	issuer, other := oauthtest.New(f, "https://issuer.invalid"), oauthtest.New(f, "https://issuer.invalid")
	verifier := NewVerifier(issuer.URL, oauthtest.Audience, slog.New(slog.DiscardHandler))
	verifier.keys.client.Transport = inProcess{issuer}
	f.Add(other.Token("ann", time.Hour))
	for _, token := range other.BadTokens("ann") {
		f.Add(token)
	}
	f.Fuzz(func(t *testing.T, token string) {
		if subject, _, err := verifier.Verify(t.Context(), token); !errors.Is(err, ErrInvalid) {
			t.Errorf("got %q, %v", subject, err)
		}
	})
}
