// Package textfile reads a small file as editors and shells save it.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxSize = 1 << 20

// Read takes UTF-8, or UTF-16 with a byte order mark. An error does not quote the name, in case
// that is a secret by mistake.
func Read(name string) (string, error) {
	var data []byte
	file, err := os.Open(name)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSize+1))
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	switch text := string(data); {
	case err != nil:
		return "", fmt.Errorf("can't read the file: %w", err)
	case len(text) > maxSize:
		return "", fmt.Errorf("the file has more than %d bytes", maxSize)
	case strings.ContainsRune(text, 0):
		return "", errors.New("the file has NUL bytes, like a binary one or UTF-16 without a byte order mark: save it as UTF-8")
	default:
		return text, nil
	}
}

// ReadToken returns the one word that a file holds.
func ReadToken(name string) (string, error) {
	text, err := Read(name)
	words := strings.Fields(text)
	switch {
	case err != nil:
		return "", err
	case len(words) != 1:
		return "", fmt.Errorf("the file has %d words, want a token and nothing else", len(words))
	}
	return words[0], nil
}
