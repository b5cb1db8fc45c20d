package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/oauth"
	"github.com/ebbstream/ebb/internal/textfile"
)

// minTokenLength makes a random token too long to guess over the network.
const minTokenLength = 16

// checkExposure refuses an address beyond loopback that has no authentication. The error
// names other fields as broker.Config.X, which the CLI replaces with its flags.
func (c Config) checkExposure(address string, protected bool, remedy string) error {
	if protected || c.AllowAnonymous || isLoopback(address) {
		return nil
	}
	return fmt.Errorf("%s is not a loopback address, and whoever can reach it would have full control: "+
		"set %s, or broker.Config.AllowAnonymous if you trust the whole network", address, remedy)
}

func checkToken(token string) error {
	illegal := func(r rune) bool { return r <= ' ' || r > '~' }
	if token != "" && (len(token) < minTokenLength || strings.ContainsFunc(token, illegal)) {
		return fmt.Errorf("want at least %d printable ASCII characters and no space, such as the output of `openssl rand -hex 16`", minTokenLength)
	}
	return nil
}

func (c *Config) readAdminToken() (err error) {
	switch {
	case c.AdminTokenFile == "":
		return nil
	case c.AdminToken != "":
		return errors.New("set either it or broker.Config.AdminToken, not both")
	}
	c.AdminToken, err = textfile.ReadToken(c.AdminTokenFile)
	return cmp.Or(err, checkToken(c.AdminToken))
}

// checkPaired fails if file is missing while the other TLS file is set.
func checkPaired(file, other, example string) error {
	if file == "" && other != "" {
		return fmt.Errorf("TLS needs both a certificate and its key: name this PEM file too, such as %s", example)
	}
	return nil
}

func (c Config) checkClientCA() error {
	if c.TLSClientCA != "" && !c.mainTakesCertificates() && !c.hasListenerWith(AuthMTLS) {
		return errors.New("no listener would use it: set broker.Config.TLSCert and broker.Config.TLSKey, or give one of broker.Config.Listeners auth=mtls")
	}
	return nil
}

func (c Config) hasSASL() bool { return c.Auth || c.hasListenerWith(AuthSASL) }

func (c Config) checkIssuer() error {
	switch {
	case c.OAuthIssuer == "" && c.OAuthAudience == "":
		return nil
	case c.OAuthIssuer == "" || c.OAuthAudience == "":
		return errors.New("tokens need both broker.Config.OAuthIssuer, such as https://login.example.com, and broker.Config.OAuthAudience, such as ebb")
	case !c.hasSASL():
		return errors.New("no listener would use it: set broker.Config.Auth, or give one of broker.Config.Listeners auth=sasl")
	}
	return oauth.CheckURL(c.OAuthIssuer)
}

// tokenVerifier returns nil if there is no issuer.
func (c Config) tokenVerifier() *oauth.Verifier {
	if c.OAuthIssuer == "" {
		return nil
	}
	return oauth.NewVerifier(c.OAuthIssuer, c.OAuthAudience, c.Logger)
}

func (b *Broker) openAccess(ctx context.Context) (*auth.Directory, error) {
	access, err := auth.Open(ctx, auth.NewStore(b.stores.controlPlane.DB))
	if err != nil {
		return nil, err
	}
	b.stores.owned = append(b.stores.owned, access)
	if b.config.hasSASL() && b.config.OAuthIssuer == "" && len(access.Current().Users) == 0 {
		b.config.Logger.Info("no Kafka client can log in yet: create a user with `ebb user set NAME --role admin`")
	}
	return access, nil
}
