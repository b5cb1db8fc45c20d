package simulation

import "time"

type fault string

const (
	crash     fault = "crash"
	freeze    fault = "freeze"
	failure   fault = "failure"
	lostReply fault = "lost reply"
	reorder   fault = "reorder"
)

// inject has a call meet a fault. A crash, a freeze or a reorder comes before the store gets the
// call, or before the caller gets the reply.
func (s *simulation) inject(c *call) {
	f, after := oneOf(s, crash, freeze, failure, failure, lostReply, lostReply, lostReply, reorder, reorder, reorder), s.chance(0.5)
	if f == freeze || f == reorder {
		if after = after && c.last; c.open && !after { // PostgreSQL ends a session that is idle with locks
			f = failure
		}
	}
	s.counts["faults"]++
	s.counts["faults: "+string(f)]++
	s.tracef("%s: %s meets a %s (after: %t)", c.from.name, c.name, f, after)
	switch f {
	case crash:
		if after {
			_ = s.apply(c)
		}
		s.crash(c.from)
	case failure:
		s.calls.answer(c, errInjected)
	case lostReply:
		s.applySoon(c)
		s.calls.answer(c, errInjected)
	case freeze, reorder:
		if after {
			_ = s.apply(c)
			c.open = false
		}
		if f == reorder {
			c.notBefore = time.Now().Add(oneOf(s, 50*time.Millisecond, time.Second, 4*time.Second))
		} else {
			c.from.frozenUntil = time.Now().Add(oneOf(s, time.Second, 8*time.Second, 20*time.Second, 70*time.Second, 150*time.Second))
		}
	}
}
