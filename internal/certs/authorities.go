package certs

import (
	"cmp"
	"crypto/x509"
	"fmt"
)

// Authorities returns the certificates of a PEM file, to be trusted.
func Authorities(name string) (*x509.CertPool, error) { return readFile(name).authorities() }

func (f file) authorities() (*x509.CertPool, error) {
	blocks, err := f.blocks()
	if err != nil {
		return nil, err
	}
	var (
		pool        = x509.NewCertPool()
		usable      bool
		unsupported error
	)
	for _, b := range blocks {
		if b.Type != certificateType {
			continue
		}
		switch cert, err := f.parseCertificate(b); {
		case err == nil:
			pool.AddCert(cert)
			usable = true
		case isDER(b.Bytes): // public bundles hold some that Go refuses, such as with a negative serial
			unsupported = err
		default:
			return nil, err
		}
	}
	if !usable {
		return nil, cmp.Or(unsupported, f.errMissing("certificate", blocks))
	}
	return pool, nil
}

const certificateType = "CERTIFICATE"

func (f file) parseCertificate(b block) (*x509.Certificate, error) {
	cert, err := x509.ParseCertificate(b.Bytes)
	if err != nil {
		return nil, fmt.Errorf("%s: the certificate at line %d is damaged or unsupported: %w", f.name, b.line, err)
	}
	return cert, nil
}
