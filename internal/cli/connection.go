package cli

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"

	"github.com/ebbstream/ebb/internal/certs"
)

// connectionFlags apply to both of a broker's ports.
type connectionFlags struct {
	Timeout duration `default:"30s" group:"Connection" help:"How long to wait for the cluster to do one thing."`
	TLS     bool     `name:"tls" group:"Connection" help:"Use TLS, and trust the system's certificate authorities."`
	TLSCA   string   `name:"tls-ca" placeholder:"FILE" group:"Connection" help:"Use TLS, and trust only the certificates in this PEM file."`
}

// tlsConfig returns nil for plaintext.
func (f *connectionFlags) tlsConfig() (*tls.Config, error) {
	if !f.TLS && f.TLSCA == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.TLSCA == "" {
		return config, nil
	}
	var err error
	if config.RootCAs, err = certs.Authorities(f.TLSCA); err != nil {
		return nil, usagef("--tls-ca: %w", err)
	}
	return config, nil
}

// tlsArgs repeats the TLS flags, for a command that the user is to type.
func (f *connectionFlags) tlsArgs() []string {
	if f.TLS && f.TLSCA == "" && os.Getenv(envPrefix+"_TLS") == "" {
		return []string{"--tls"}
	}
	return repeatFlag("tls-ca", f.TLSCA)
}

// certificateAdvice says what to do if err is about the broker's certificate.
func certificateAdvice(err error) (string, bool) {
	switch {
	case errors.As(err, new(x509.HostnameError)):
		return "Connect by a name that the broker's certificate has, or give it a certificate for this one", true
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "Name the authority that signed the broker's certificate with --tls-ca FILE", true
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "Check the broker's certificate, and this machine's clock", true
	}
	return "", false
}
