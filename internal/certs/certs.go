// Package certs reads PEM files as editors and tools save them, or says what is
// wrong with them. It serves a TLS certificate from files that may be replaced
// while the server runs.
//
// The files are compared by content, so it does not matter how they change: in
// place, by a rename, or by a swap of symbolic links. The check runs during
// handshakes: the package starts no goroutine.
package certs

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"time"
)

// ServerConfig returns a configuration that presents the last good pair that
// the two PEM files have held. They must hold one now.
func ServerConfig(certFile, keyFile string, logger *slog.Logger) (*tls.Config, error) {
	r := &reloader[tls.Certificate]{
		what: "TLS certificate", names: []string{certFile, keyFile}, logger: logger,
		load:     func(files []file) (*tls.Certificate, error) { return loadServerPair(files[0], files[1], logger) },
		describe: func(pair *tls.Certificate) slog.Attr { return slog.Time("expires", pair.Leaf.NotAfter) },
	}
	if _, err := r.check(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return r.get(), nil }}, nil
}

func loadServerPair(cert, key file, logger *slog.Logger) (*tls.Certificate, error) {
	pair, chain, err := loadPair(cert, key)
	if err != nil {
		return nil, err
	}
	if expiry := chain[0].NotAfter; time.Now().After(expiry) {
		return nil, fmt.Errorf("the certificate in %s expired at %s", cert.name, expiry.Format(time.RFC3339))
	}
	if err := checkSignatures(chain); err != nil {
		logger.Warn("clients may refuse the TLS certificate's chain", "file", cert.name, "error", err)
	}
	return &pair, nil
}

// ClientAuthorities are the last good ones that a PEM file has held.
type ClientAuthorities struct{ reloader[x509.CertPool] }

// WatchClientAuthorities takes a file that holds some now.
func WatchClientAuthorities(name string, logger *slog.Logger) (*ClientAuthorities, error) {
	a := &ClientAuthorities{reloader[x509.CertPool]{
		what: "list of authorities for client certificates", names: []string{name}, logger: logger,
		load:     func(files []file) (*x509.CertPool, error) { return files[0].authorities() },
		describe: func(*x509.CertPool) slog.Attr { return slog.String("file", name) },
	}}
	_, err := a.check()
	return a, err
}

// Verifying returns a copy of a server's configuration that verifies client certificates. It resumes
// no session, so an authority that is taken out lets no client in again.
func (a *ClientAuthorities) Verifying(server *tls.Config, policy tls.ClientAuthType) *tls.Config {
	config := server.Clone()
	config.ClientAuth, config.SessionTicketsDisabled = policy, true
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		current := config.Clone()
		current.ClientCAs = a.get()
		return current, nil
	}
	return config
}
