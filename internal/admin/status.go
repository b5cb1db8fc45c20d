package admin

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/supervisor"
	"github.com/ebbstream/ebb/internal/units"
)

// statusTimeout is how long a status waits for the control plane before it
// answers without that data.
const statusTimeout = 5 * time.Second

const (
	mergeLagLimit = time.Minute
	// framingPerObject is more than the header and the footer of an object with few partitions.
	framingPerObject = 256
)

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
		status.Verdict = withMerging(jobsVerdict(status.Jobs), status)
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
	backlog, err := b.ControlPlane.Rewrites.Backlog(ctx)
	if err != nil {
		return err
	}
	erasure, err := b.ControlPlane.Erasure.Status(ctx)
	if err != nil {
		return err
	}
	if into.Compaction, err = b.compactionStatus(ctx); err != nil {
		return err
	}
	into.Format = formatOf(backlog.Level)
	into.Merging = &adminapi.Merging{Lag: inSeconds(backlog.Lag), ErasureOverdue: inSeconds(erasure.Overdue())}
	if backlog.Level >= 2 && erasure.Earliest != meta.Never {
		into.Merging.NextDeadline = explainedTime(meta.Deadline(erasure.Earliest, erasure.Grace.Milliseconds()))
	}
	for _, broker := range brokers {
		address := net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
		into.Brokers = append(into.Brokers, adminapi.LiveBroker{ID: broker.ID, Address: address, Zone: broker.Zone})
	}
	into.Storage = &adminapi.StoredBytes{
		Objects: t.Objects, Bytes: t.StoredBytes, Delayed: t.Delayed,
		Live: t.LiveBytes, Pinned: t.StoredBytes - t.LiveBytes - t.DeadBytes, Dead: t.DeadBytes,
	}
	into.Cost, into.UndoBytes = new(b.Cost(t.StoredBytes)), t.UndoBytes
	return nil
}

func (b *backend) compactionStatus(ctx context.Context) (*adminapi.Compaction, error) {
	const shown = 10
	lag, blocked, err := b.ControlPlane.Compactions.Summary(ctx, shown)
	status := &adminapi.Compaction{Lag: inSeconds(lag), Blocked: []adminapi.BlockedPartition{}}
	for _, log := range blocked {
		status.Blocked = append(status.Blocked, adminapi.BlockedPartition(log))
	}
	return status, err
}

// withMerging makes a verdict worse for what the whole cluster leaves undone, whichever
// brokers run the merger and the compactor.
func withMerging(verdict adminapi.Verdict, s adminapi.Status) adminapi.Verdict {
	seconds := func(s float64) string { return units.FormatDuration(time.Duration(max(s, 1)) * time.Second) }
	worse := func(level adminapi.Level, summary, detail string) adminapi.Verdict {
		if verdict.Level != adminapi.LevelOK && verdict.Detail != "" {
			detail += "; " + verdict.Detail
		}
		return adminapi.Verdict{Level: level, Summary: summary, Detail: detail}
	}
	switch {
	case verdict.Level == adminapi.LevelTrouble:
	case s.Merging.ErasureOverdue > 0:
		return worse(adminapi.LevelTrouble, "Erasure is overdue", "unreadable bytes are "+seconds(s.Merging.ErasureOverdue)+" past their deadline")
	case len(s.Compaction.Blocked) > 0:
		first := s.Compaction.Blocked[0]
		return worse(adminapi.LevelTrouble, "A partition can't be compacted", fmt.Sprintf("topic %s, partition %d: %s", first.Topic, first.Partition, first.Failure))
	case verdict.Level == adminapi.LevelWarning:
	case s.Compaction.Lag >= mergeLagLimit.Seconds():
		return worse(adminapi.LevelWarning, "Housekeeping is behind", "partitions have waited "+seconds(s.Compaction.Lag)+" for a broker to run the compactor")
	case s.Merging.Lag >= mergeLagLimit.Seconds():
		return worse(adminapi.LevelWarning, "Housekeeping is behind", "objects have waited "+seconds(s.Merging.Lag)+" for a broker to run the merger")
	case s.Format.Level < 2 && s.Storage.Pinned > s.Storage.Live+framingPerObject*s.Storage.Objects:
		return worse(adminapi.LevelWarning, "Pinned bytes are not reclaimed", "merging needs format level 2: run `ebb upgrade`")
	}
	return verdict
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
