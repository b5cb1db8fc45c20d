// Package storage finds and opens a cluster's control plane and object store, so
// that a broker and a command that works without one read their settings alike.
package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/ebbstream/ebb/internal/datadir"
	"github.com/ebbstream/ebb/internal/s3url"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/dirstore"
	"github.com/ebbstream/ebb/objectstore/s3store"
)

// Location says where the two stores are.
type Location struct {
	DataDir      string
	ControlPlane string // a postgres:// URL, or empty for SQLite in DataDir
	ObjectStore  string // a file:// or s3:// URL, or empty for objects/ in DataDir
}

// Embedded reports whether the control plane is SQLite. Whoever opens that must
// hold [Location.Lock], and then knows that no broker is alive.
func (l Location) Embedded() bool { return l.ControlPlane == "" }

// DSN names the control plane's database.
func (l Location) DSN() string {
	if l.Embedded() {
		return datadir.Database(l.DataDir)
	}
	return l.ControlPlane
}

// ObjectDir is the directory of the object store, if that is a directory.
func (l Location) ObjectDir() (string, bool) {
	if l.ObjectStore == "" {
		return datadir.Objects(l.DataDir), true
	}
	u, err := url.Parse(l.ObjectStore)
	if err != nil || u.Scheme != "file" || u.Host != "" || u.Path == "" || u.RawQuery != "" || u.Fragment != "" {
		return "", false
	}
	return filepath.FromSlash(u.Path), true
}

// CheckControlPlane validates that field, without touching the network.
func (l Location) CheckControlPlane() error {
	if l.Embedded() {
		return nil
	}
	return sqldb.CheckURL(l.ControlPlane)
}

// CheckObjectStore validates that field, without touching the
// network or the disk.
func (l Location) CheckObjectStore() error {
	const examples = "s3://bucket/prefix or file:///var/lib/ebb/objects"
	switch _, isDir := l.ObjectDir(); {
	case l.ObjectStore == "" && !l.Embedded():
		return errors.New("a PostgreSQL control plane needs a store that all its brokers share, such as " + examples)
	case isDir:
		return nil
	case strings.HasPrefix(l.ObjectStore, "s3://"):
		_, err := s3url.Parse(l.ObjectStore)
		return err
	case strings.ContainsAny(l.ObjectStore, "@?"): // it may hold a secret
		return errors.New("want a URL such as " + examples)
	default:
		return fmt.Errorf("%q is not a URL such as %s", l.ObjectStore, examples)
	}
}

// Lock makes this process the only user of the data directory, which it creates
// if need be.
func (l Location) Lock() (io.Closer, error) { return datadir.Lock(l.DataDir) }

// OpenObjects opens the object store. The caller must close it if it is an [io.Closer].
func (l Location) OpenObjects(ctx context.Context) (store objectstore.Store, err error) {
	if dir, ok := l.ObjectDir(); ok {
		store, err = dirstore.Open(dir)
	} else {
		store, err = s3store.Open(ctx, l.ObjectStore)
	}
	if err != nil {
		return nil, fmt.Errorf("object store: %w", err)
	}
	return store, nil
}
