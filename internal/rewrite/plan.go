package rewrite

import (
	"github.com/ebbstream/ebb/internal/meta"
)

// retryAfter is how long a source waits after a read of it has failed, in ms. It outlasts the
// job's backoff, so that the others get a turn.
const retryAfter = 60_000

// A plan is what is to become of the sources of a lease.
type plan struct {
	lease   meta.RewriteLease
	logs    map[meta.LogID]*meta.RewriteLog
	sources map[meta.ObjectID]*source
	outputs []output // that are still to be written
	eraseBy int64    // the first deadline among the sources
}

// source is a leased object.
type source struct {
	*meta.Source
	live    []*meta.Placed
	moving  []*meta.Placed // those of live that are to be copied
	unmoved int            // those of moving that are yet to be; it stays due while there are any
	revisit meta.Revisit
}

// output is an object to write.
type output struct {
	items   []*meta.Placed // by topic, partition and offset
	tier    int
	mergeAt int64
}

// mustEnd reports whether the lease is too old for another step, its moves would be void, or a
// deadline can't wait for its end.
func (p *plan) mustEnd(backlog meta.RewriteBacklog) bool {
	lastStep := (p.lease.Now + p.lease.Until) / 2
	return backlog.Now > lastStep || backlog.ErasureFrom != p.lease.ErasureFrom || backlog.EraseBy < min(p.eraseBy, p.lease.Until)
}

// settle notes that an item has moved, or never will.
func (p *plan) settle(item *meta.Placed) { p.sources[item.Object.ID].unmoved-- }

// postpone has a source wait in its queue.
func (p *plan) postpone(object meta.ObjectID) {
	s := p.sources[object]
	s.unmoved, s.revisit.Tier, s.revisit.At = 0, s.Tier, p.lease.Now+retryAfter
}

func (p *plan) revisits() (revisits []meta.Revisit) {
	for _, s := range p.sources {
		if s.unmoved <= 0 {
			revisits = append(revisits, s.revisit)
		}
	}
	return revisits
}
