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

// checkExposure refuses an address beyond loopback that has no authentication. The error
// names other fields as broker.Config.X, which the CLI replaces with its flags.
func (c Config) checkExposure(address string, protected bool, remedy string) error {
	if protected || c.AllowAnonymous || isLoopback(address) {
		return nil
	}
	return fmt.Errorf("%s is not a loopback address, and whoever can reach it would have full control: "+
		"set broker.Config.%s, or broker.Config.AllowAnonymous if you trust the whole network", address, remedy)
}

func checkToken(token string) error {
	illegal := func(r rune) bool { return r <= ' ' || r > '~' }
	if token != "" && (len(token) < minTokenLength || strings.ContainsFunc(token, illegal)) {
		return fmt.Errorf("want at least %d printable ASCII characters and no space, such as the output of `openssl rand -hex 16`", minTokenLength)
	}
	return nil
}

// checkPaired fails if file is missing while the other TLS file is set.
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
	b.tls, err = certs.ServerConfig(b.config.TLSCert, b.config.TLSKey, b.config.Logger)
	switch {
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
	users, err := auth.Open(ctx, auth.NewStore(b.stores.controlPlane.DB))
	if err != nil {
		return nil, err
	}
	b.stores.owned = append(b.stores.owned, users)
	if users.Empty() {
		b.config.Logger.Info("no Kafka client can log in yet: create a user with `ebb user set NAME --role admin`")
	}
	return users, nil
}
