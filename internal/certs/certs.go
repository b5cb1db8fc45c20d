// Package certs reads PEM files as editors and tools save them, or says what is
// wrong with them. It serves a TLS certificate from files that may be replaced
// while the server runs.
//
// The files are compared by content, so it does not matter how they change: in
// place, by a rename, or by a swap of symbolic links. The check runs during
// handshakes: the package starts no goroutine.
package certs

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// checkInterval is the least time between two reads of the files.
const checkInterval = time.Second

type reloader struct {
	certFile, keyFile string
	logger            *slog.Logger
	current           atomic.Pointer[tls.Certificate]

	mu      sync.Mutex // held during a check; guards the rest
	checked time.Time
	seen    [sha256.Size]byte // of what the last check found, good or bad
}

// ServerConfig returns a configuration that presents the last good pair that
// the two PEM files have held. They must hold one now.
func ServerConfig(certFile, keyFile string, logger *slog.Logger) (*tls.Config, error) {
	r := &reloader{certFile: certFile, keyFile: keyFile, logger: logger}
	if _, err := r.check(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: r.certificate}, nil
}

func (r *reloader) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if !r.mu.TryLock() { // a slow disk holds up one handshake, not all
		return r.current.Load(), nil
	}
	defer r.mu.Unlock()
	if time.Since(r.checked) >= checkInterval {
		switch changed, err := r.check(); {
		case err != nil:
			r.logger.Warn("keeping the last good TLS certificate", "error", err, "expires", r.current.Load().Leaf.NotAfter)
		case changed:
			r.logger.Info("loaded a new TLS certificate", "expires", r.current.Load().Leaf.NotAfter)
		}
	}
	return r.current.Load(), nil
}

// check loads the files if they have changed, so it reports each fault once.
func (r *reloader) check() (changed bool, err error) {
	r.checked = time.Now()
	cert, key := readFile(r.certFile), readFile(r.keyFile)
	found := sha256.Sum256(fmt.Append(nil, cert.data, key.data, cert.err, key.err))
	if found == r.seen {
		return false, nil
	}
	r.seen = found

	pair, chain, err := loadPair(cert, key)
	if err != nil {
		return false, err
	}
	if expiry := chain[0].NotAfter; time.Now().After(expiry) {
		return false, fmt.Errorf("the certificate in %s expired at %s", r.certFile, expiry.Format(time.RFC3339))
	}
	if err := checkSignatures(chain); err != nil {
		r.logger.Warn("clients may refuse the TLS certificate's chain", "file", r.certFile, "error", err)
	}
	r.current.Store(&pair)
	return true, nil
}
