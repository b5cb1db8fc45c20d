package adminapi

import "time"

// MaxRunSeconds is the limit and the default of [RunRequest.Seconds]. It leaves the
// last cycle time to end before the request times out.
const MaxRunSeconds = 20

// Job is a background job as one broker sees it. Pause is cluster-wide, and so are a
// singleton's Error, NextRun, Backoff and Holder.
type Job struct {
	Name     string    `json:"name"`
	State    string    `json:"state"` // paused, off, failing, stalled, saturated, lagging or ok
	Pause    *JobPause `json:"pause,omitempty"`
	Interval float64   `json:"interval_seconds,omitempty"`
	Budget   float64   `json:"budget_seconds,omitempty"`
	Lag      *float64  `json:"lag_seconds,omitempty"`
	Error    string    `json:"error,omitempty"` // of the last cycle

	NextRun   *float64 `json:"next_run_seconds,omitempty"` // from now; absent if none is planned
	Backoff   float64  `json:"backoff_seconds,omitempty"`  // the wait that the last failure began
	Singleton bool     `json:"singleton,omitempty"`
	Holder    string   `json:"holder,omitempty"` // the Kafka address of the broker that runs a singleton now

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
	// Seconds is the time after which no further cycle starts. 0 means [MaxRunSeconds].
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

// WaitingObjects counts the objects that hold no live record and are not deleted yet.
type WaitingObjects struct {
	Objects int64   `json:"objects"`
	Bytes   int64   `json:"bytes"`
	AtLeast bool    `json:"at_least"`      // whether there were too many to count
	Grace   float64 `json:"grace_seconds"` // until the last of them may be deleted
}
