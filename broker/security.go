package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/ebbstream/ebb/internal/auth"
	"github.com/ebbstream/ebb/internal/certs"
)

// minTokenLength makes a random token too long to guess over the network.
const minTokenLength = 16

// checkExposure refuses an address that strangers could reach and use. The
// error spells other fields in full, by which a command finds them and puts its
// flags in their place.
func (c Config) checkExposure(address string, protected bool, remedy string) error {
	if protected || c.AllowAnonymous || isLoopback(address) {
		return nil
	}
	return fmt.Errorf("%s is not a loopback address, and whoever can reach it would have full control: "+
		"set broker.Config.%s, or broker.Config.AllowAnonymous if you trust the whole network", address, remedy)
}

func checkToken(token string) error {
	foreign := func(r rune) bool { return r <= ' ' || r > '~' }
	if token != "" && (len(token) < minTokenLength || strings.ContainsFunc(token, foreign)) {
		return fmt.Errorf("want at least %d printable ASCII characters and no space, such as the output of `openssl rand -hex 16`", minTokenLength)
	}
	return nil
}

// checkPaired finds one of the two TLS files missing.
func checkPaired(file, other, example string) error {
	if file == "" && other != "" {
		return fmt.Errorf("TLS needs both a certificate and its key: name this PEM file too, such as %s", example)
	}
	return nil
}

func (b *Broker) loadCertificate() (err error) {
	if b.config.TLSCert == "" {
		return nil
	}
	switch b.tls, err = certs.ServerConfig(b.config.TLSCert, b.config.TLSKey, b.config.Logger); {
	case errors.Is(err, certs.ErrKey):
		return &ConfigError{"TLSKey", err}
	case err != nil:
		return &ConfigError{"TLSCert", err}
	}
	return nil
}

// openUsers returns nil if Kafka clients need not log in.
func (b *Broker) openUsers(ctx context.Context) (*auth.Directory, error) {
	if !b.config.Auth {
		return nil, nil
	}
	users, err := auth.Open(ctx, auth.NewStore(b.stores.plane.DB))
	if err != nil {
		return nil, err
	}
	b.stores.owned = append(b.stores.owned, users)
	if users.Empty() {
		b.config.Logger.Info("no Kafka client can log in yet: create a user with `ebb user set NAME --role admin`")
	}
	return users, nil
}
