package admin

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/ebbstream/ebb/internal/builtin"
	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/internal/reports"
	"github.com/ebbstream/ebb/internal/supervisor"
	"github.com/ebbstream/ebb/scheduler"
)

const (
	// MaxRunSeconds leaves the last cycle of a run time to end within the request.
	MaxRunSeconds = 20
	// maxDeadCounted bounds the rows that are read to tell what waits for the cleaner.
	maxDeadCounted = 100_000
)

func jobRoutes() []route {
	return []route{
		handle("GET /v1/jobs", (*backend).listJobs),
		handle("POST /v1/jobs/{name}/run", (*backend).runJob),
		handle("POST /v1/jobs/{name}/pause", (*backend).pauseJob),
		handle("POST /v1/jobs/{name}/resume", (*backend).resumeJob),
	}
}

// Job is a background job as one broker sees it. Only its pause is the cluster's.
type Job struct {
	Name     string           `json:"name"`
	State    supervisor.State `json:"state"`
	Pause    *JobPause        `json:"pause,omitempty"`
	Interval float64          `json:"interval_seconds,omitempty"`
	Budget   float64          `json:"budget_seconds,omitempty"`
	Lag      *float64         `json:"lag_seconds,omitempty"`
	Error    string           `json:"error,omitempty"` // of the last cycle

	// Of the last minute.
	Cycles          int `json:"cycles"`
	SaturatedCycles int `json:"saturated_cycles"`
	Items           int `json:"items"`
}

// JobPause tells since when and why no broker runs a job.
type JobPause struct {
	Since  time.Time `json:"since"`
	Reason string    `json:"reason"`
}

// JobList answers GET /v1/jobs.
type JobList struct {
	Jobs []Job `json:"jobs"`
}

// PauseRequest is the body of POST /v1/jobs/{name}/pause.
type PauseRequest struct {
	Reason string `json:"reason,omitempty"`
}

// RunRequest is the body of POST /v1/jobs/{name}/run.
type RunRequest struct {
	// Seconds is the time after which no further cycle starts: [MaxRunSeconds].
	Seconds float64 `json:"seconds,omitempty"`
	// Force runs a job that is paused, and leaves it paused.
	Force bool `json:"force,omitempty"`
}

// JobRun answers POST /v1/jobs/{name}/run.
type JobRun struct {
	Name   string `json:"name"`
	Cycles int    `json:"cycles"`
	Items  int    `json:"items"`
	Done   bool   `json:"done"`            // whether nothing is left
	Error  string `json:"error,omitempty"` // what cut the run short

	// What retention trimmed, or the cleaner deleted.
	Partitions int64 `json:"partitions"`
	Objects    int64 `json:"objects"`
	Bytes      int64 `json:"bytes"`
	// Waiting is what those two left for the cleaner.
	Waiting *WaitingObjects `json:"waiting,omitempty"`
}

// WaitingObjects hold no record any more, and are still in the store.
type WaitingObjects struct {
	Objects int64   `json:"objects"`
	Bytes   int64   `json:"bytes"`
	AtLeast bool    `json:"at_least"`      // whether there were too many to count
	Grace   float64 `json:"grace_seconds"` // until the last of them may be deleted
}

func newJob(r supervisor.Report) Job {
	job := Job{
		Name: r.Name, State: r.State, Interval: r.Interval.Seconds(), Budget: r.Budget.Seconds(), Error: r.Failure,
		Cycles: r.Cycles, SaturatedCycles: r.SaturatedCycles, Items: r.Items,
	}
	if r.Pause != nil {
		job.Pause = &JobPause{r.Pause.Since.UTC(), r.Pause.Reason}
	}
	if r.Lag != nil {
		job.Lag = new(r.Lag.Round(time.Millisecond).Seconds())
	}
	return job
}

func (b *backend) jobs() (jobs []Job) {
	for _, report := range b.Jobs.Jobs() {
		jobs = append(jobs, newJob(report))
	}
	return jobs
}

func (b *backend) listJobs(*http.Request, none) (JobList, error) { return JobList{b.jobs()}, nil }

func (b *backend) pauseJob(r *http.Request, in PauseRequest) (Job, error) {
	return b.changedJob(r, "pause", b.Jobs.Pause(r.Context(), r.PathValue("name"), in.Reason))
}

func (b *backend) resumeJob(r *http.Request, _ none) (Job, error) {
	return b.changedJob(r, "resume", b.Jobs.Resume(r.Context(), r.PathValue("name")))
}

func (b *backend) changedJob(r *http.Request, change string, err error) (Job, error) {
	if err != nil {
		return Job{}, jobError(err)
	}
	name := r.PathValue("name")
	b.logger.Info("job changed for the cluster", "job", name, "change", change, "remote", r.RemoteAddr)
	if report, err := b.Jobs.Job(name); err == nil {
		return newJob(report), nil
	}
	return Job{Name: name, State: supervisor.Off}, nil // it was known here by its pause alone
}

func (b *backend) runJob(r *http.Request, in RunRequest) (JobRun, error) {
	if in.Seconds < 0 || in.Seconds > MaxRunSeconds {
		return JobRun{}, refuse(http.StatusBadRequest, `"seconds" is %v, but must be from 0 to %d: ask again for a longer run`, in.Seconds, MaxRunSeconds)
	}
	name, limit := r.PathValue("name"), time.Duration(cmp.Or(in.Seconds, MaxRunSeconds)*float64(time.Second))
	ran, err := b.Jobs.Run(r.Context(), supervisor.Run{Job: name, Limit: limit, Force: in.Force})
	if err != nil {
		return JobRun{}, jobError(err)
	}
	b.logger.Info("job run on demand", "job", name, "forced", in.Force, "items", ran.Items, "remote", r.RemoteAddr)
	run := JobRun{Name: name, Cycles: ran.Cycles, Items: ran.Items, Partitions: ran.Partitions, Objects: ran.Objects, Bytes: ran.Bytes}
	err = ran.Err
	if job, _ := builtin.Find(name); err == nil && job.ShowsDeadObjects {
		var dead reports.DeadObjects
		if dead, err = b.ControlPlane.Reports.DeadObjects(r.Context(), maxDeadCounted); err == nil {
			run.Waiting = &WaitingObjects{dead.Objects, dead.Bytes, dead.More, dead.Grace.Seconds()}
		}
	}
	if run.Done = err == nil && !ran.More; err != nil {
		run.Error = err.Error() // in an answer, since what was freed before it is freed
	}
	return run, nil
}

func jobError(err error) error {
	switch {
	case errors.Is(err, scheduler.ErrUnknownJob):
		return refuse(http.StatusNotFound, "%v", err)
	case errors.Is(err, jobstore.ErrInvalidReason):
		return refuse(http.StatusBadRequest, "%v", err)
	case errors.Is(err, supervisor.ErrPaused):
		return refuse(http.StatusConflict, "%v: resume it, or force the run", err)
	case errors.Is(err, supervisor.ErrElsewhere):
		return refuse(http.StatusUnprocessableEntity, "%v", err)
	case errors.Is(err, scheduler.ErrStopped):
		return refuse(http.StatusServiceUnavailable, "the broker is shutting down")
	}
	return err
}
