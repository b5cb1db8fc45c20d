// Package objectstore declares what Ebb needs of the place where records live.
// Its subpackages implement that on a directory and on S3.
package objectstore

import (
	"context"
	"errors"
	"iter"
	"time"
)

// ErrNotFound is wrapped by the error of a read of an absent object.
var ErrNotFound = errors.New("object not found")

// Store is a flat space of objects. It is safe for concurrent use, and each
// call returns soon after its context ends.
//
// A key is 1 to 200 ASCII letters, digits, '-', '_' and '.', and does not begin
// with '.'. Package objectstoretest checks a store against this contract.
type Store interface {
	// Put stores data under key, replacing what was there. When it returns nil
	// the object is durable; readers never see a part of one. After an error the
	// object may or may not exist. Put does not change or keep data.
	Put(ctx context.Context, key string, data []byte) error

	// Get returns length bytes of an object from offset on, or fewer, possibly
	// none, if the object ends first. The caller owns the result.
	Get(ctx context.Context, key string, offset, length int64) ([]byte, error)

	// Delete removes any number of keys, with whatever an interrupted Put left of
	// them, and returns the cause for each one that may still exist. A key that
	// was absent counts as removed. An error means that the call failed as a
	// whole and any of the keys may still exist.
	Delete(ctx context.Context, keys []string) (failed map[string]error, err error)

	// List yields the objects whose keys begin with prefix, in no set order and
	// in bounded memory. It ends after the first error.
	List(ctx context.Context, prefix string) iter.Seq2[Info, error]
}

// Info describes a stored object.
type Info struct {
	Key      string
	Size     int64
	Modified time.Time
}
