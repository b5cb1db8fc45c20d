// Package oauth verifies JSON Web Tokens against the keys that their issuer publishes. It starts no
// goroutine: the keys are fetched during a login.
package oauth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	// MaxToken bounds a token, in bytes.
	MaxToken = 16 << 10
	// clockSkew is how far the issuer's clock may be ahead. An expiry has no such allowance.
	clockSkew = time.Minute
)

// ErrInvalid is a token that is refused. Its text holds nothing of the token.
var ErrInvalid = errors.New("invalid token")

// Verifier accepts the tokens of one issuer for one audience. It is safe for concurrent use.
type Verifier struct {
	issuer, audience string
	keys             *keySet
}

// NewVerifier takes an issuer that passes [CheckURL]. It does not contact it yet, so a broker
// starts while that is away.
func NewVerifier(issuer, audience string, logger *slog.Logger) *Verifier {
	return &Verifier{issuer, audience, newKeySet(issuer, logger)}
}

// Verify returns a token's subject and expiry. Any error but [ErrInvalid] means that the
// issuer's keys can't be had.
func (v *Verifier) Verify(ctx context.Context, token string) (subject string, expires time.Time, err error) {
	if len(token) > MaxToken {
		return "", expires, fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrInvalid, len(token), MaxToken)
	}
	var claims jwt.Claims
	signed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	})
	if err != nil || signed.UnsafeClaimsWithoutVerification(&claims) != nil {
		return "", expires, fmt.Errorf("%w: it is not a JWT that is signed with RSA, ECDSA or Ed25519", ErrInvalid)
	}
	// The claims come first, so that another issuer's token causes no request for keys.
	if err := v.checkClaims(claims); err != nil {
		return "", expires, err
	}
	if err := v.keys.verify(ctx, signed); err != nil {
		return "", expires, err
	}
	return claims.Subject, claims.Expiry.Time(), nil
}

func (v *Verifier) checkClaims(claims jwt.Claims) error {
	switch now := time.Now(); {
	case claims.Issuer != v.issuer:
		return fmt.Errorf("%w: it is from another issuer", ErrInvalid)
	case !claims.Audience.Contains(v.audience):
		return fmt.Errorf("%w: it is for another audience", ErrInvalid)
	case claims.Expiry == nil:
		return fmt.Errorf("%w: it has no expiry", ErrInvalid)
	case !now.Before(claims.Expiry.Time()):
		return fmt.Errorf("%w: it has expired", ErrInvalid)
	case now.Add(clockSkew).Before(claims.NotBefore.Time()):
		return fmt.Errorf("%w: it is not valid yet", ErrInvalid)
	}
	return nil
}
