package metastore

import (
	"errors"

	"github.com/ebbstream/ebb/internal/sqldb"
)

// Kind says who writes a cluster's objects, and so what is in them. It is fixed by
// whoever first opens the database.
type Kind string

const (
	// Broker is a cluster of Ebb's brokers.
	Broker Kind = "broker"
	// Library is that of a program that uses package controlplane.
	Library Kind = "library"
)

// check refuses a database of another kind. The empty kind accepts any.
func (k Kind) check(found Kind) error {
	switch {
	case k == "" || k == found:
		return nil
	case found == Broker:
		return errors.New("the database belongs to an Ebb broker: give this program a database of its own")
	}
	return errors.New("the database belongs to a program that uses package controlplane: give the broker a database of its own")
}

// checkBeforeMigration leaves the schema of a database that is refused as it is.
func (k Kind) checkBeforeMigration(tx *sqldb.Tx, version int) error {
	found := string(k) // unless the database has a cluster
	switch {
	case version == 1:
		found = string(Broker)
	case version > 1:
		tx.Queue(`SELECT kind FROM cluster`).Into(&found)
	}
	if err := tx.Send(); err != nil {
		return err
	}
	return k.check(Kind(found))
}
