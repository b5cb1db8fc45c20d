// Package controlplane is Ebb's index of logs and objects, for the author of another log
// store. It keeps in PostgreSQL or SQLite which bytes of which object hold each offset, and
// is the store of the retention job, the cleaner and singletons. It runs the same code as
// Ebb's broker, but never looks inside an object, so the record format is yours.
//
// # Writing
//
// An object can hold batches of any number of logs, and takes three steps:
//
//	[ControlPlane.Reserve] ─► upload it under the key ─► [ControlPlane.Commit]
//
// An object that is not committed within [Config.UploadTTL] is deleted by the cleaner, so
// a crash between the steps leaks nothing. After a failure, call [ControlPlane.Abandon].
// Never delete an object yourself: a commit whose reply was lost may have succeeded.
//
// # Reading
//
// [ControlPlane.Extents] gives the ranges of objects to read. An object stays for
// [Config.CleanerGrace] after the last of its records has left its log.
//
// # Housekeeping
//
// Nothing is trimmed or deleted unless a scheduler runs the jobs: retention on
// [ControlPlane.Retention], and the cleaner on [ControlPlane.DeleteQueue]. Any number of
// processes may run them on one PostgreSQL database.
//
// # Copies of the database
//
// The object "ebb-cluster.json" ties the object store to one database, so that a dump that
// was loaded elsewhere can't delete the original's objects. [Open] refuses a database that
// is behind the store, and an open control plane that finds itself so refuses changes with
// [ErrMismatch]. After a crash, deletes wait for 20 s or more, until that object has shown
// that no other database is in use. To go on from a backup, run "ebb restore" on it.
package controlplane
