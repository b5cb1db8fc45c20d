package admin

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/supervisor"
)

// statusTimeout is how long a status waits for the control plane before it goes without.
const statusTimeout = 5 * time.Second

func statusRoutes() []route {
	return append(pageRoutes(),
		handle("GET /v1/status", (*backend).status),
		handle("GET /v1/status/cycles", (*backend).recentCycles),
		handle("GET /v1/status/topics", (*backend).largestTopics),
		handle("GET /v1/status/groups", (*backend).slowestGroups),
	)
}

// Status answers GET /v1/status, also while the control plane does not.
type Status struct {
	Broker  int32   `json:"broker"` // the one that answers
	Verdict Verdict `json:"verdict"`
	Jobs    []Job   `json:"jobs"`
	// ForcedShutdown is when a broker of the cluster last outran its grace.
	ForcedShutdown time.Time `json:"forced_shutdown,omitzero"`

	// These are absent without the control plane.
	Brokers []LiveBroker `json:"brokers,omitempty"`
	Storage *StoredBytes `json:"storage,omitempty"`
}

// Verdict says in a line whether housekeeping keeps up.
type Verdict struct {
	Level   Level  `json:"level"`
	Summary string `json:"summary"`
	Detail  string `json:"detail,omitempty"`
}

// Level is how much attention a broker needs.
type Level string

// The levels, from the least attention to the most.
const (
	LevelOK      Level = "ok"
	LevelWarning Level = "warning"
	LevelTrouble Level = "trouble"
)

// LiveBroker is a member of the cluster.
type LiveBroker struct {
	ID      int32  `json:"id"`
	Address string `json:"address"`
	Zone    string `json:"zone,omitempty"`
}

// StoredBytes splits the committed objects by why they are still there.
type StoredBytes struct {
	Objects int64 `json:"objects"`
	Bytes   int64 `json:"bytes"`
	Live    int64 `json:"live_bytes"`   // records that the index refers to
	Pinned  int64 `json:"pinned_bytes"` // the rest of their objects: dead records, and framing
	Dead    int64 `json:"dead_bytes"`   // objects that await deletion
	Delayed int64 `json:"delayed_records"`
}

func (b *backend) status(r *http.Request, _ none) (Status, error) {
	ctx, cancel := context.WithTimeout(r.Context(), statusTimeout)
	defer cancel()
	status := Status{Broker: b.Self().ID, ForcedShutdown: b.Jobs.ForcedShutdown().UTC()}
	err := b.readCluster(ctx, &status)
	status.Jobs = b.jobs()
	if err != nil {
		status.Verdict = Verdict{LevelTrouble, "The control plane is unavailable", err.Error()}
	} else if err := b.ready(); err != nil {
		status.Verdict = Verdict{LevelTrouble, "This broker is not ready", err.Error()}
	} else {
		status.Verdict = judge(status.Jobs)
	}
	return status, nil
}

func (b *backend) readCluster(ctx context.Context, into *Status) error {
	brokers, err := b.ControlPlane.Brokers.Live(ctx)
	if err != nil {
		return err
	}
	t, err := b.ControlPlane.Reports.Totals(ctx)
	if err != nil {
		return err
	}
	for _, broker := range brokers {
		into.Brokers = append(into.Brokers, LiveBroker{broker.ID, net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))), broker.Zone})
	}
	into.Storage = &StoredBytes{
		Objects: t.Objects, Bytes: t.StoredBytes, Delayed: t.Delayed,
		Live: t.LiveBytes, Pinned: t.StoredBytes - t.LiveBytes - t.DeadBytes, Dead: t.DeadBytes,
	}
	return nil
}

// judge goes by the worst state of any job.
func judge(jobs []Job) Verdict {
	var (
		states []supervisor.State
		notes  []string
	)
	for _, job := range jobs {
		if states = append(states, job.State); job.State != supervisor.OK && job.State != supervisor.Off {
			notes = append(notes, job.Name+" is "+string(job.State))
		}
	}
	for _, worst := range []struct {
		state   supervisor.State
		level   Level
		summary string
	}{
		{supervisor.Failing, LevelTrouble, "Housekeeping is failing"},
		{supervisor.Stalled, LevelTrouble, "Housekeeping has stalled"},
		{supervisor.Lagging, LevelWarning, "Housekeeping is behind"},
		{supervisor.Saturated, LevelWarning, "Housekeeping has a backlog"},
		{supervisor.Paused, LevelWarning, "Housekeeping is on hold"},
		{supervisor.OK, LevelOK, "Housekeeping is keeping up"},
	} {
		if slices.Contains(states, worst.state) {
			return Verdict{worst.level, worst.summary, strings.Join(notes, ", ")}
		}
	}
	return Verdict{LevelOK, "This broker runs no jobs", "ask another whether housekeeping is keeping up"}
}

// Timeline answers GET /v1/status/cycles.
type Timeline struct {
	Workers int        `json:"workers"`
	Window  float64    `json:"window_seconds"`
	Cycles  []JobCycle `json:"cycles"` // by their start
}

// JobCycle is a cycle that runs or has lately ended on this broker.
type JobCycle struct {
	Job       string  `json:"job"`
	Worker    int     `json:"worker"`      // from 0
	Ago       float64 `json:"ago_seconds"` // since its start, so that a client's clock is of no account
	Took      float64 `json:"took_seconds"`
	Items     int     `json:"items,omitempty"`
	Running   bool    `json:"running,omitempty"`
	Saturated bool    `json:"saturated,omitempty"`
	Failed    bool    `json:"failed,omitempty"`
}

func (b *backend) recentCycles(*http.Request, none) (Timeline, error) {
	cycles, now := b.Jobs.Cycles()
	timeline := Timeline{b.Jobs.Workers(), supervisor.Window.Seconds(), make([]JobCycle, len(cycles))}
	for i, c := range cycles {
		timeline.Cycles[i] = JobCycle{
			Job: c.Job, Worker: c.Worker, Ago: inSeconds(now.Sub(c.Began)), Took: inSeconds(c.Took),
			Items: c.Items, Running: c.Running, Saturated: c.More, Failed: c.Failure != "",
		}
	}
	return timeline, nil
}

// inSeconds keeps the microseconds.
func inSeconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1e6 }
