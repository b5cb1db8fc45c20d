package admin

import (
	"context"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/supervisor"
)

// statusTimeout is how long a status waits for the control plane before it
// answers without that data.
const statusTimeout = 5 * time.Second

func statusRoutes() []route {
	return append(pageRoutes(),
		handle("GET /v1/status", (*backend).status),
		handle("GET /v1/status/cycles", (*backend).recentCycles),
		handle("GET /v1/status/topics", (*backend).largestTopics),
		handle("GET /v1/status/groups", (*backend).slowestGroups),
	)
}

func (b *backend) status(r *http.Request, _ adminapi.Empty) (adminapi.Status, error) {
	ctx, cancel := context.WithTimeout(r.Context(), statusTimeout)
	defer cancel()
	status := adminapi.Status{Broker: b.Self().ID, ForcedShutdown: b.Jobs.ForcedShutdown().UTC()}
	err := b.readCluster(ctx, &status)
	status.Jobs = b.jobs()
	if err != nil {
		status.Verdict = adminapi.Verdict{Level: adminapi.LevelTrouble, Summary: "The control plane is unavailable", Detail: err.Error()}
	} else if err := b.ready(); err != nil {
		status.Verdict = adminapi.Verdict{Level: adminapi.LevelTrouble, Summary: "This broker is not ready", Detail: err.Error()}
	} else {
		status.Verdict = jobsVerdict(status.Jobs)
	}
	return status, nil
}

func (b *backend) readCluster(ctx context.Context, into *adminapi.Status) error {
	brokers, err := b.ControlPlane.Brokers.Live(ctx)
	if err != nil {
		return err
	}
	t, err := b.ControlPlane.Reports.Totals(ctx)
	if err != nil {
		return err
	}
	for _, broker := range brokers {
		address := net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
		into.Brokers = append(into.Brokers, adminapi.LiveBroker{ID: broker.ID, Address: address, Zone: broker.Zone})
	}
	into.Storage = &adminapi.StoredBytes{
		Objects: t.Objects, Bytes: t.StoredBytes, Delayed: t.Delayed,
		Live: t.LiveBytes, Pinned: t.StoredBytes - t.LiveBytes - t.DeadBytes, Dead: t.DeadBytes,
	}
	return nil
}

// jobsVerdict derives the verdict from the worst state of any job.
func jobsVerdict(jobs []adminapi.Job) adminapi.Verdict {
	var (
		states []supervisor.State
		notes  []string
	)
	for _, job := range jobs {
		state := supervisor.State(job.State)
		states = append(states, state)
		if state != supervisor.OK && state != supervisor.Off {
			notes = append(notes, job.Name+" is "+job.State)
		}
	}
	for _, worst := range []struct {
		state   supervisor.State
		level   adminapi.Level
		summary string
	}{
		{supervisor.Failing, adminapi.LevelTrouble, "Housekeeping is failing"},
		{supervisor.Stalled, adminapi.LevelTrouble, "Housekeeping has stalled"},
		{supervisor.Lagging, adminapi.LevelWarning, "Housekeeping is behind"},
		{supervisor.Saturated, adminapi.LevelWarning, "Housekeeping has a backlog"},
		{supervisor.Paused, adminapi.LevelWarning, "Housekeeping is on hold"},
		{supervisor.OK, adminapi.LevelOK, "Housekeeping is keeping up"},
	} {
		if slices.Contains(states, worst.state) {
			return adminapi.Verdict{Level: worst.level, Summary: worst.summary, Detail: strings.Join(notes, ", ")}
		}
	}
	return adminapi.Verdict{Level: adminapi.LevelOK, Summary: "This broker runs no jobs", Detail: "ask another whether housekeeping is keeping up"}
}

func (b *backend) recentCycles(*http.Request, adminapi.Empty) (adminapi.Timeline, error) {
	cycles, now := b.Jobs.Cycles()
	timeline := adminapi.Timeline{Workers: b.Jobs.Workers(), Window: supervisor.Window.Seconds(), Cycles: make([]adminapi.JobCycle, len(cycles))}
	for i, c := range cycles {
		timeline.Cycles[i] = adminapi.JobCycle{
			Job: c.Job, Worker: c.Worker, Ago: inSeconds(now.Sub(c.Began)), Took: inSeconds(c.Took),
			Items: c.Items, Running: c.Running, Saturated: c.More, Failed: c.Failure != "",
		}
	}
	return timeline, nil
}

// inSeconds keeps the microseconds.
func inSeconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1e6 }
