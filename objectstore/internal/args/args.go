// Package args checks the arguments of a store's methods, so that
// every store refuses the same ones.
package args

import (
	"fmt"
	"strings"
)

const maxKeyLength = 200

// CheckKey returns an error if key can't name an object. A valid key is one
// element of a path, and needs no escaping in a URL or in XML.
func CheckKey(key string) error {
	if key == "" || len(key) > maxKeyLength || key[0] == '.' || strings.ContainsFunc(key, forbidden) {
		return fmt.Errorf("invalid key %.*q: want 1 to %d ASCII letters, digits, '-', '_' and '.', not beginning with '.'",
			maxKeyLength, key, maxKeyLength)
	}
	return nil
}

func forbidden(r rune) bool {
	switch {
	case 'a' <= r && r <= 'z', 'A' <= r && r <= 'Z', '0' <= r && r <= '9':
		return false
	default:
		return r != '-' && r != '_' && r != '.'
	}
}

// CheckRead returns an error if the arguments of a Get are invalid.
func CheckRead(key string, offset, length int64) error {
	if err := CheckKey(key); err != nil {
		return err
	}
	if offset < 0 || length < 0 {
		return fmt.Errorf("invalid range of %s: offset %d and length %d must not be negative", key, offset, length)
	}
	return nil
}

// SplitValid returns the valid keys, and the cause for each of the others.
func SplitValid(keys []string) (valid []string, invalid map[string]error) {
	valid, invalid = make([]string, 0, len(keys)), make(map[string]error)
	for _, key := range keys {
		if err := CheckKey(key); err != nil {
			invalid[key] = err
		} else {
			valid = append(valid, key)
		}
	}
	return valid, invalid
}
