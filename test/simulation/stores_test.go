package simulation

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/metastore"
	"github.com/ebbstream/ebb/internal/sqldb"
	"github.com/ebbstream/ebb/objectstore"
)

// cluster is the two stores, as the observer reaches them: at once, and without faults.
type cluster struct {
	tb       testing.TB
	path     string
	db       *sqldb.DB
	observer *metastore.Store
	views    map[meta.LogID]view // what the observer has read, of logs that have not changed since
	bucket   bucket
}

func openCluster(tb testing.TB) *cluster {
	c := &cluster{tb: tb, path: filepath.Join(tb.TempDir(), "ebb.db"), bucket: bucket{}}
	c.open()
	c.watchLogs()
	return c
}

func (c *cluster) must(err error) {
	c.tb.Helper()
	if err != nil {
		c.tb.Fatal(err)
	}
}

func (c *cluster) open() {
	var err error
	c.db, err = sqldb.Open(c.tb.Context(), c.path)
	c.must(err)
	unsynced := c.db.Intercept(func(ctx context.Context, _ sqldb.RoundTrip, send func(context.Context) error) error { return send(ctx) })
	c.observer, err = metastore.New(c.tb.Context(), unsynced, metastoreConfig())
	c.must(err)
	c.views = map[meta.LogID]view{}
}

func (c *cluster) close() { c.must(c.db.Close()) }

// files are those of the database, by their suffixes. They can be copied between two calls.
type files map[string][]byte

func (c *cluster) copyDatabase() files {
	copied := files{"": nil, "-wal": nil}
	for suffix := range copied {
		var err error
		copied[suffix], err = os.ReadFile(c.path + suffix)
		c.must(err)
	}
	return copied
}

func (c *cluster) replaceDatabase(with files) {
	c.close()
	for suffix, data := range with {
		c.must(os.WriteFile(c.path+suffix, data, 0o600))
	}
	c.open()
}

// bucket holds the objects by key.
type bucket map[string]object

type object struct {
	data     []byte
	modified time.Time
}

func (b bucket) Get(_ context.Context, key string, offset, length int64) ([]byte, error) {
	o, ok := b[key]
	if !ok {
		return nil, fmt.Errorf("get %s: %w", shortKey(key), objectstore.ErrNotFound)
	}
	rest := o.data[min(offset, int64(len(o.data))):]
	return slices.Clone(rest[:min(length, int64(len(rest)))]), nil
}

func (b bucket) List(_ context.Context, prefix string) iter.Seq2[objectstore.Info, error] {
	return listing(b.list(prefix), nil)
}

func (b bucket) list(prefix string) (infos []objectstore.Info) {
	for _, key := range slices.SortedFunc(maps.Keys(b), func(x, y string) int {
		return cmp.Or(cmp.Compare(shortKey(x), shortKey(y)), b[x].modified.Compare(b[y].modified))
	}) {
		if strings.HasPrefix(key, prefix) {
			infos = append(infos, objectstore.Info{Key: key, Size: int64(len(b[key].data)), Modified: b[key].modified})
		}
	}
	return infos
}

func listing(infos []objectstore.Info, err error) iter.Seq2[objectstore.Info, error] {
	return func(yield func(objectstore.Info, error) bool) {
		if err != nil {
			yield(objectstore.Info{}, err)
			return
		}
		for _, info := range infos {
			if !yield(info, nil) {
				return
			}
		}
	}
}

// shortKey leaves out what is random in a key.
func shortKey(key string) string { return key[strings.LastIndexByte(key, '-')+1:] }

// remoteBucket is the bucket as a process reaches it.
type remoteBucket struct {
	from *process
	*cluster
}

func (r remoteBucket) Put(ctx context.Context, key string, data []byte) error {
	data = slices.Clone(data)
	return r.from.call(&call{ctx: ctx, name: "PUT " + shortKey(key), last: true, mayStraggle: true, apply: func() error {
		r.bucket[key] = object{data, time.Now()}
		return nil
	}})
}

func (r remoteBucket) Get(ctx context.Context, key string, offset, length int64) (data []byte, err error) {
	if err := r.from.call(&call{ctx: ctx, name: fmt.Sprint("GET ", shortKey(key), " at ", offset), last: true, apply: func() error {
		data, err = r.bucket.Get(ctx, key, offset, length)
		return err
	}}); err != nil {
		return nil, err
	}
	return data, nil
}

func (r remoteBucket) Delete(ctx context.Context, keys []string) (map[string]error, error) {
	keys = slices.Clone(keys)
	var names []string
	for _, key := range keys {
		names = append(names, shortKey(key))
	}
	slices.Sort(names)
	return nil, r.from.call(&call{ctx: ctx, name: fmt.Sprint("DELETE ", names), changes: true, last: true, mayStraggle: true, apply: func() error {
		for _, key := range keys {
			delete(r.bucket, key)
		}
		clear(r.views)
		return nil
	}})
}

func (r remoteBucket) List(ctx context.Context, prefix string) iter.Seq2[objectstore.Info, error] {
	var infos []objectstore.Info
	err := r.from.call(&call{ctx: ctx, name: "LIST", last: true, apply: func() error {
		infos = r.bucket.list(prefix)
		return nil
	}})
	return listing(infos, err)
}

// staggered delays each read by some microseconds that depend on what it reads. Otherwise the hedges of
// those that begin together would race for their budget.
type staggered struct{ objectstore.Store }

func (s staggered) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	time.Sleep(time.Duration(crc32.ChecksumIEEE(fmt.Append(nil, shortKey(key), offset, length)) % 100_000))
	return s.Store.Get(ctx, key, offset, length)
}

// roundTrip is the [sqldb.Interceptor] of a process.
func (p *process) roundTrip(ctx context.Context, trip sqldb.RoundTrip, send func(context.Context) error) error {
	name := cmp.Or(strings.Join(strings.Fields(trip.SQL[:min(len(trip.SQL), 110)]), " "), "COMMIT")
	return p.call(&call{
		ctx: ctx, name: name, open: trip.Open, last: trip.Commits, changes: trip.Commits && trip.Writes,
		apply: func() error { return send(context.WithoutCancel(ctx)) },
	})
}
