package certs

import (
	"bytes"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/certs/certstest"
	"github.com/ebbstream/ebb/internal/testenv"
)

func replace(text []byte, old, with string) []byte {
	return bytes.ReplaceAll(text, []byte(old), []byte(with))
}

func TestPEMIsReadAsEditorsAndToolsSaveIt(t *testing.T) {
	leaf, authority := certstest.Chain(t, "broker")
	chain := slices.Concat(leaf.Cert, authority)
	for name, save := range map[string]func([]byte) []byte{
		"UTF-16":          func(text []byte) []byte { return certstest.UTF16(t, text) },
		"a BOM each":      func(text []byte) []byte { return replace(text, "-----BEGIN", "\uFEFF-----BEGIN") },
		"CRLF":            func(text []byte) []byte { return replace(text, "\n", "\r\n") },
		"trailing spaces": func(text []byte) []byte { return replace(text, "\n", " \t\n") },
		"indented":        func(text []byte) []byte { return replace(text, "\n", "\n    ") },
		"no last newline": bytes.TrimSpace,
		"bag attributes": func(text []byte) []byte {
			return replace(text, "-----BEGIN", "Bag Attributes\n    localKeyID: 01 00\nsubject=CN = caf\xe9\n-----BEGIN")
		},
		"an old one commented out": func(text []byte) []byte {
			return slices.Concat(replace(append([]byte("\n"), text...), "\n", "\n# "), []byte("\n"), text)
		},
		"all in one file": func([]byte) []byte { return slices.Concat(leaf.Key, chain) },
	} {
		var logs testenv.Logs
		certFile, keyFile := certstest.Pair{Cert: save(chain), Key: save(leaf.Key)}.Write(t, t.TempDir())
		config, err := ServerConfig(certFile, keyFile, logs.Logger())
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if served, _ := config.GetCertificate(nil); len(served.Certificate) != 2 || logs.String() != "" {
			t.Errorf("%s: %d certificates are served, and the log has %q", name, len(served.Certificate), logs.String())
		}
	}
}

func TestAnUnusablePairIsRefusedWithTheCauseAndNoSecret(t *testing.T) {
	leaf, authority := certstest.Chain(t, "broker")
	pkcs12, err := asn1.Marshal(struct {
		Version  int
		AuthSafe struct{ ContentType asn1.ObjectIdentifier }
	}{3, struct{ ContentType asn1.ObjectIdentifier }{asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 1}}})
	must(t, err)
	between := func(intermediate []byte) []byte { return slices.Concat(intermediate, leaf.Cert, authority) }
	check := func(pair certstest.Pair, cause string, isKey bool) {
		t.Helper()
		certFile, keyFile := pair.Write(t, t.TempDir())
		_, err := ServerConfig(certFile, keyFile, slog.New(slog.DiscardHandler))
		secret := strings.Split(string(leaf.Key), "\n")[2][:16]
		if err == nil || !strings.Contains(err.Error(), cause) || errors.Is(err, ErrKey) != isKey || strings.Contains(err.Error(), secret) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	for _, bad := range []struct {
		cert  []byte
		cause string
	}{
		{certstest.DER(leaf.Cert), "in PEM format: convert DER"},
		{pkcs12, "PKCS#12 with `openssl pkcs12"},
		{certstest.UTF16(t, leaf.Cert)[2:], "save text as UTF-8"},
		{certstest.Relabel(leaf.Cert, "CERTIFICATE REQUEST"), `"CERTIFICATE REQUEST"`},
		{leaf.Key, `"PRIVATE KEY"`},
		{replace(leaf.Cert, "\n", `\n`), "line breaks"},
		{slices.Concat(bytes.TrimSpace(leaf.Cert), authority), "lacks a line break"},
		{slices.Concat(leaf.Cert, authority[:7]), "ends in the middle"},
		{slices.Concat(authority, leaf.Cert), "the key is for certificate 2"},
		{between(certstest.ReplaceLine(authority, 3, "not*base64\n")), "PEM block at line 1 is damaged"},
		{between(certstest.ReplaceLine(authority, 3, "")), "certificate at line 1 is damaged"},
		{between(certstest.ReplaceLine(authority, 1, "")), "has no BEGIN line"},
		{between(append(authority[:200:200], '\n')), "PEM block at line 1 has no END line"},
		{slices.Concat(leaf.Cert, certstest.ReplaceLine(authority, 3, "not*base64\n"), authority), "is damaged"},
	} {
		check(certstest.Pair{Cert: bad.cert, Key: leaf.Key}, bad.cause, false)
	}
	for _, bad := range []struct {
		key   []byte
		cause string
	}{
		{certstest.Encrypt(t, leaf.Key, "passphrase"), "is encrypted"},
		{certstest.Relabel(certstest.Encrypt(t, leaf.Key, "passphrase"), "ENCRYPTED PRIVATE KEY"), "is encrypted"},
		{certstest.Relabel(leaf.Key, "OPENSSH PRIVATE KEY"), `"OPENSSH PRIVATE KEY"`},
		{certstest.DER(leaf.Key), "in PEM format: convert DER"},
		{pkcs12, "PKCS#12 with `openssl pkcs12"},
		{certstest.ReplaceLine(leaf.Key, 2, ""), "key at line 1 is damaged"},
		{replace(leaf.Key, "\n", " "), "line breaks"},
		{leaf.Cert, `"CERTIFICATE"`},
		{nil, "no private key"},
	} {
		check(certstest.Pair{Cert: leaf.Cert, Key: bad.key}, bad.cause, true)
	}
}

// Clients that have the right intermediate, or trust the leaf, can still use it.
func TestAnIntermediateThatDidNotSignTheLeafIsServedWithAWarning(t *testing.T) {
	leaf, _ := certstest.Chain(t, "broker")
	_, namesake := certstest.Chain(t, "other")
	var logs testenv.Logs
	certFile, keyFile := certstest.Pair{Cert: slices.Concat(leaf.Cert, namesake), Key: leaf.Key}.Write(t, t.TempDir())
	_, err := ServerConfig(certFile, keyFile, logs.Logger())
	must(t, err)
	if len(logs.Find(slog.LevelWarn, "certificate 2", "did not sign certificate 1")) != 1 {
		t.Errorf("the log has %q", logs.String())
	}
}

func TestTheParametersBeforeAnECKeyAreSkipped(t *testing.T) {
	pair := certstest.New(t, "broker")
	pair.Key = slices.Concat(pem.EncodeToMemory(&pem.Block{Type: "EC PARAMETERS", Bytes: []byte{6, 0}}), pair.Key)
	certFile, keyFile := pair.Write(t, t.TempDir())
	_, err := ServerConfig(certFile, keyFile, nil)
	must(t, err)
}

func TestABundleMayHoldAnAuthorityThatGoCannotParseButNoDamagedOne(t *testing.T) {
	_, authority := certstest.Chain(t, "broker")
	unsupported := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte{0x30, 0}})
	pool, err := Authorities(certstest.File(t, slices.Concat(unsupported, authority)))
	must(t, err)
	if !pool.Equal(certstest.Pair{Cert: authority}.Client().RootCAs) {
		t.Error("the pool is not that of the good authority")
	}
	for cause, bundle := range map[string][]byte{
		"damaged or unsupported": unsupported,
		"at line 1 is damaged":   slices.Concat(certstest.ReplaceLine(authority, 3, ""), authority),
		"holds no certificate":   nil,
	} {
		if _, err := Authorities(certstest.File(t, bundle)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
