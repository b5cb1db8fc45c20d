package auth

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// iterations is Kafka's default. A client computes them on each connection.
	iterations = 4096
	saltSize   = 24

	minPassword = 8
	maxPassword = 256
)

// ErrInvalidPassword is a password that can't be set.
var ErrInvalidPassword = errors.New("invalid password")

// CheckPassword returns an [ErrInvalidPassword] that says what is wrong with a
// password, without quoting any of it.
func CheckPassword(password string) error {
	switch {
	case len(password) < minPassword || len(password) > maxPassword:
		return fmt.Errorf("%w: it must be %d to %d bytes long", ErrInvalidPassword, minPassword, maxPassword)
	case !utf8.ValidString(password) || strings.ContainsFunc(password, unicode.IsControl):
		return fmt.Errorf("%w: it must be one line of UTF-8 without control characters", ErrInvalidPassword)
	}
	return nil
}

// NewVerifier hashes a password with a new salt. Like Kafka, it takes the bytes
// as they are, without SASLprep.
func NewVerifier(password string) (Verifier, error) {
	if err := CheckPassword(password); err != nil {
		return Verifier{}, err
	}
	v := Verifier{Salt: make([]byte, saltSize), Iterations: iterations}
	rand.Read(v.Salt)
	var err256, err512 error
	v.SHA256, err256 = deriveKeys(sha256.New, password, v)
	v.SHA512, err512 = deriveKeys(sha512.New, password, v)
	return v, errors.Join(err256, err512)
}

// deriveKeys is the costly step. It uses v's salt and iterations.
func deriveKeys(h func() hash.Hash, password string, v Verifier) (ScramKeys, error) {
	salted, err := pbkdf2.Key(h, password, v.Salt, v.Iterations, h().Size())
	if err != nil {
		return ScramKeys{}, fmt.Errorf("hash a password: %w", err)
	}
	return ScramKeys{Stored: digest(h, hmacSum(h, salted, "Client Key")), Server: hmacSum(h, salted, "Server Key")}, nil
}

func hmacSum(h func() hash.Hash, key []byte, text string) []byte {
	mac := hmac.New(h, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func digest(h func() hash.Hash, data []byte) []byte {
	sum := h()
	sum.Write(data)
	return sum.Sum(nil)
}
