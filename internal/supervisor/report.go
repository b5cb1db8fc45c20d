package supervisor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/scheduler"
)

const (
	// A job is saturated only after both of these, which excludes a short burst and a cycle
	// that yielded to another job.
	saturatedStreak = 3
	saturatedTime   = 5 * time.Second
	// stallMargin is how overdue a job may be before it counts as stalled.
	stallMargin = 10 * time.Second
	lagLimit    = time.Minute
)

// State is a job's condition in one word.
type State string

// A job has the first of these states that applies.
const (
	Paused    State = "paused"    // for the whole cluster
	Off       State = "off"       // this broker does not run it
	Failing   State = "failing"   // its last cycle failed
	Stalled   State = "stalled"   // the end of a cycle is long overdue
	Saturated State = "saturated" // for some time, each cycle has left work behind
	Lagging   State = "lagging"   // its oldest work is long overdue
	OK        State = "ok"
)

// Report is the status of a job on this broker.
type Report struct {
	Name             string
	State            State
	Pause            *jobstore.Pause // nil unless it is paused
	Interval, Budget time.Duration   // zero if it is off; Budget also if it is the scheduler's default
	Lag              *time.Duration  // nil if the job reports no lag
	Failure          string          // of the last cycle; for a singleton, on any broker

	Next      *time.Duration // until the next cycle is due; nil if none is planned
	Backoff   time.Duration  // the wait that the last failure began
	Singleton bool
	Holder    string // the broker that runs a singleton now

	// Of the cycles within the [Window].
	Cycles, SaturatedCycles, Items int
}

// Jobs reports on this broker's jobs, and then on the others that it knows of.
// It answers from memory.
func (s *Supervisor) Jobs() []Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	var reports []Report
	for _, j := range s.jobs {
		status, _ := s.scheduler.Status(j.Name) // it knows each of these jobs
		reports = append(reports, j.report(status, time.Now()))
	}
	for _, name := range slices.Concat(s.config.Known, slices.Sorted(maps.Keys(s.cluster.Pauses))) {
		if !slices.ContainsFunc(reports, func(r Report) bool { return r.Name == name }) {
			reports = append(reports, Report{Name: name, State: Off})
		}
	}
	for i, report := range reports {
		if pause, ok := s.cluster.Pauses[report.Name]; ok {
			reports[i].State, reports[i].Pause = Paused, &pause
		}
	}
	return reports
}

// Job is one report of [Supervisor.Jobs].
func (s *Supervisor) Job(name string) (Report, error) {
	var names []string
	for _, report := range s.Jobs() {
		if report.Name == name {
			return report, nil
		}
		names = append(names, report.Name)
	}
	return Report{}, fmt.Errorf("%w %.100q: the jobs are %s", scheduler.ErrUnknownJob, name, strings.Join(names, ", "))
}

func (j *supervised) report(status scheduler.Status, now time.Time) Report {
	if j.reported.Backoff != nil {
		if own := j.reported.Backoff.Load(); own != nil && own.Until.After(now) && !status.Next.IsZero() {
			status.Backoff, status.Next = own.Delay, slices.MaxFunc([]time.Time{own.Until, status.Next}, time.Time.Compare)
		}
	}
	r := Report{
		Name: j.Name, State: OK, Interval: j.Interval, Budget: j.Budget,
		Backoff: status.Backoff, Singleton: j.Singleton, Holder: status.Holder,
	}
	if !status.Next.IsZero() {
		r.Next = new(max(status.Next.Sub(now), 0))
	}
	if j.reported.Lag != nil {
		r.Lag = new(j.reported.Lag.Overdue())
	}
	for _, c := range j.recent(now) {
		r.Cycles++
		r.Items += c.Items
		if c.More {
			r.SaturatedCycles++
		}
	}
	streak := j.cycles // the last ones that all left work behind
	for i, c := range j.cycles {
		r.Failure = c.Failure
		if !c.More {
			streak = j.cycles[i+1:]
		}
	}
	if j.Singleton { // another broker may have gone on since this one's last cycle
		r.Failure, streak = status.Failure, streak[max(len(streak)-r.Cycles, 0):]
	}

	switch {
	case r.Failure != "":
		r.State = Failing
	case status.Overdue > stallMargin:
		r.State = Stalled
	case len(streak) >= saturatedStreak && now.Sub(streak[0].Began) >= saturatedTime:
		r.State = Saturated
	case r.Lag != nil && *r.Lag >= lagLimit:
		r.State = Lagging
	}
	return r
}
