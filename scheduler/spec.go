package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
)

const defaultTimeout = 30 * time.Second

// Spec is a job with its schedule.
type Spec struct {
	// Name is unique within a scheduler, and labels the job's metrics and logs.
	// It consists of ASCII letters, digits, '.', '_' and '-'.
	Name string
	Job  Job

	// Interval is the time between ticks. It is required unless there is a Schedule.
	Interval time.Duration

	// Schedule gives the ticks by the calendar, in place of Interval. There is then no
	// tick at the start. Only a Singleton makes up for a time at which no scheduler ran.
	Schedule Schedule

	// Budget is how long a cycle runs before it is told to yield. The default
	// is four fifths of Interval or of Timeout, whichever is shorter.
	Budget time.Duration

	// Timeout is how long a cycle runs before its context ends and it counts as
	// failed. It must be longer than Budget. The default is 30 s.
	Timeout time.Duration

	// Lane, if it is not empty, keeps the job from running together with another of the
	// same lane on one scheduler, which is to say on one broker. Jobs that can hang on the
	// same service then take one worker between them.
	Lane string

	// CatchUp starts another cycle, without waiting for a tick, after one that reported
	// both Items and More. It gets only a worker that no due job needs.
	CatchUp bool

	// MaxBackoff, if it is not zero, replaces the ticks while the job fails. The next cycle
	// comes two intervals after a failure, and twice as late after each further one, but
	// never later than MaxBackoff. So a short one retries a rare job before its next tick.
	// For a Singleton the first wait is two intervals or two leases, whichever is shorter.
	MaxBackoff time.Duration

	// Singleton gives each tick one run among all schedulers that share
	// [Config.Singletons], across restarts. See the package's section on singletons.
	Singleton bool
}

// Schedule is a calendar. The schedules of cron libraries fit it.
type Schedule interface {
	// Next returns the first tick after t, which is in the local time zone, or the zero
	// time if there is none. It must be quick, and depend on nothing but t.
	Next(t time.Time) time.Time
}

func (s Spec) withDefaults() Spec {
	s.Timeout = cmp.Or(s.Timeout, defaultTimeout)
	s.Budget = cmp.Or(s.Budget, min(cmp.Or(s.Interval, s.Timeout), s.Timeout)/5*4)
	return s
}

func (s Spec) validate() error {
	function, isFunction := s.Job.(JobFunc)
	switch {
	case s.Name == "" || strings.ContainsFunc(s.Name, illegalInName):
		return errors.New("the name must be one or more ASCII letters, digits, '.', '_' or '-'")
	case s.Job == nil || isFunction && function == nil:
		return errors.New("the spec has no Job")
	case s.Schedule != nil && s.Interval != 0:
		return errors.New("the spec has both an Interval and a Schedule")
	case s.Schedule == nil && s.Interval <= 0:
		return fmt.Errorf("interval %v must be positive", s.Interval)
	case s.Timeout < 0:
		return fmt.Errorf("timeout %v must be positive", s.Timeout)
	case s.Budget < 0:
		return fmt.Errorf("budget %v must be positive", s.Budget)
	case s.Budget >= s.Timeout:
		return fmt.Errorf("budget %v must be shorter than timeout %v", s.Budget, s.Timeout)
	case s.MaxBackoff < 0:
		return fmt.Errorf("maximum backoff %v must be positive", s.MaxBackoff)
	case s.Schedule != nil:
		now := time.Now().Round(0)
		if next := s.Schedule.Next(now); !next.IsZero() && !next.After(now) {
			return fmt.Errorf("its schedule gives %v as the next time after %v", next, now)
		}
	}
	return nil
}

func illegalInName(r rune) bool {
	alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !alphanumeric && !strings.ContainsRune("._-", r)
}

// tickAfter returns the first tick after t, or zero if there is none. Intervals count
// from anchor, which is any tick up to t.
func (s Spec) tickAfter(anchor, t time.Time) time.Time {
	if s.Schedule == nil {
		return anchor.Add(t.Sub(anchor).Truncate(s.Interval) + s.Interval)
	}
	t = t.Round(0).Local() // a calendar goes by the wall clock
	if next := s.Schedule.Next(t).Round(0); next.After(t) {
		return next
	}
	return time.Time{}
}

// countTicks counts the ticks from first up to now. For a calendar it gives up at a
// thousand, as it has to ask for each.
func (s Spec) countTicks(first, now time.Time) (n int64) {
	if s.Schedule == nil {
		return int64(now.Sub(first)/s.Interval) + 1
	}
	for tick := first; !tick.IsZero() && !tick.After(now) && n < 1000; tick = s.tickAfter(tick, tick) {
		n++
	}
	return n
}

// intervalAt is Interval, or the time between a calendar's next two ticks. If it has
// no two, Timeout stands in.
func (s Spec) intervalAt(now time.Time) time.Duration {
	if s.Schedule == nil {
		return s.Interval
	}
	if next := s.tickAfter(now, now); !next.IsZero() {
		if after := s.tickAfter(next, next); !after.IsZero() {
			return after.Sub(next)
		}
	}
	return s.Timeout
}

// nextBackoff doubles the last wait, up to MaxBackoff.
func (s Spec) nextBackoff(last time.Duration) time.Duration {
	if last > s.MaxBackoff/2 {
		return s.MaxBackoff
	}
	return 2 * last
}

// timeoutPlus does not overflow, for a Timeout that stands for "never".
func (s Spec) timeoutPlus(d time.Duration) time.Duration {
	return s.Timeout + min(d, math.MaxInt64-s.Timeout)
}
