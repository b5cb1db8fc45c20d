// Package meta has the plain data that the control plane stores and returns: topics,
// logs, extents, objects, groups and the errors that refuse a request. It does no I/O,
// so a package can use these types without importing the SQL store, metastore.
//
// A time of type int64 is in Unix milliseconds, by the database's clock.
package meta
