package meta

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// DefaultUploadTTL is the age at which an uncommitted object is an orphan.
const DefaultUploadTTL = 15 * time.Minute

// ObjectID names an object's row.
type ObjectID int64

// Object is an object that has a row.
type Object struct {
	ID  ObjectID
	Key string
}

// ObjectName is what an object's key is made of, in less memory.
type ObjectName struct {
	ID    ObjectID
	Nonce int64
}

// KeyOf makes an object's key of the cluster's id, a random part and the row's id. The
// random part keeps keys apart when a restored database gives an id out again.
func (c ClusterID) KeyOf(name ObjectName) string {
	return fmt.Sprintf("%s-%016x-%d", c, name.Nonce, name.ID)
}

// NameOf is the inverse of KeyOf. It fails for a key that this cluster can't have made.
func (c ClusterID) NameOf(key string) (ObjectName, bool) {
	random, serial, _ := strings.Cut(strings.TrimPrefix(key, string(c)+"-"), "-")
	nonce, _ := strconv.ParseInt(random, 16, 64)
	id, _ := strconv.ParseInt(serial, 10, 64)
	if name := (ObjectName{ObjectID(id), nonce}); id > 0 && c.KeyOf(name) == key {
		return name, true
	}
	return ObjectName{}, false
}

// Totals are running sums over the large tables, or a change to them.
type Totals struct {
	Objects     int64 // that were committed and are not yet deleted
	StoredBytes int64 // in those objects
	LiveBytes   int64 // of them, in extents and delayed records
	DeadBytes   int64 // of them, in objects that wait for the cleaner
	Delayed     int64 // records that wait for their time
	UndoBytes   int64 // of the live bytes, about those that are deleted and can be brought back
}
