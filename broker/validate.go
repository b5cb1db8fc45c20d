package broker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ebbstream/ebb/internal/builtin"
	"github.com/ebbstream/ebb/internal/groups"
	"github.com/ebbstream/ebb/internal/jobstore"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/rewrite"
	"github.com/ebbstream/ebb/internal/units"
	"github.com/ebbstream/ebb/scheduler"
)

// check finds what is wrong with c without touching the network or the disk.
func (c Config) check() error {
	for _, field := range []ConfigError{
		{"Listen", checkAddress(c.Listen, "127.0.0.1:9092")},
		{"HTTP", checkAddress(c.HTTP, "127.0.0.1:9644")},
		{"Listen", c.checkExposure(c.Listen, c.Auth || c.mainTakesCertificates(), "broker.Config.Auth")},
		{"HTTP", c.checkExposure(c.HTTP, c.AdminToken != "", "broker.Config.AdminToken")},
		{"AdminToken", checkToken(c.AdminToken)},
		{"TLSCert", checkPaired(c.TLSCert, c.TLSKey, "/etc/ebb/tls.crt")},
		{"TLSKey", checkPaired(c.TLSKey, c.TLSCert, "/etc/ebb/tls.key")},
		{"Advertise", checkAdvertised(c.Advertise)},
		{"Listeners", c.checkListeners()},
		{"TLSClientCA", c.checkClientCA()},
		{"OAuthIssuer", c.checkIssuer()},
		{"MaxConnectionsPerIP", notNegative(c.MaxConnectionsPerIP, 500)},
		{"BrokerID", notNegative(*cmp.Or(c.BrokerID, new(int32)), 1)},
		{"Zone", checkZone(c.Zone)},
		{"ControlPlane", c.location().CheckControlPlane()},
		{"ObjectStore", c.checkObjectStore()},
		{"Jobs", checkJobs(c.Jobs)},
		{"ExtraJobs", checkExtraJobs(c.ExtraJobs)},
		{"JobIntervals", checkJobDurations(c.JobIntervals, maxJobInterval)},
		{"JobBudgets", checkJobDurations(c.JobBudgets, maxJobBudget)},
		{"FlushInterval", notNegative(c.FlushInterval, 250*time.Millisecond)},
		{"UploadTTL", notNegative(c.UploadTTL, 15*time.Minute)},
		{"BufferBytes", notNegative(c.BufferBytes, 64<<20)},
		{"CacheBytes", notNegative(c.CacheBytes, 256<<20)},
		{"ProducerExpiry", notNegative(c.ProducerExpiry, 24*time.Hour)},
		{"GroupInitialDelay", notNegative(c.GroupInitialDelay, 3*time.Second)},
		{"GroupSessionTimeout", checkSessionTimeout(c.GroupSessionTimeout)},
		{"GroupHeartbeatInterval", checkHeartbeatInterval(c.GroupHeartbeatInterval, c.GroupSessionTimeout)},
		{"OffsetsExpiry", notNegative(c.OffsetsExpiry, 168*time.Hour)},
		{"JobWorkers", notNegative(c.JobWorkers, 2)},
		{"ShutdownGrace", notNegative(c.ShutdownGrace, 10*time.Second)},
		{"RetentionInterval", notNegative(c.RetentionInterval, 30*time.Second)},
		{"RetentionMaxPartitions", notNegative(c.RetentionMaxPartitions, 1000)},
		{"CleanerGrace", notNegative(c.CleanerGrace, time.Minute)},
		{"CleanerMaxObjects", notNegative(c.CleanerMaxObjects, 20000)},
		{"SweeperBatchSize", notNegative(c.SweeperBatchSize, 5000)},
		{"MergeDelay", meta.CheckMergeDelay(c.MergeDelay)},
		{"MergeMemory", checkMergeMemory(c.MergeMemory)},
		{"MetricsMaxTopics", checkNamedSeries(c.MetricsMaxTopics)},
		{"MetricsMaxGroups", checkNamedSeries(c.MetricsMaxGroups)},
		{"PriceStorage", checkPrice(c.PriceStorage)},
		{"PricePut", checkPrice(c.PricePut)},
		{"PriceGet", checkPrice(c.PriceGet)},
	} {
		if field.Err != nil {
			return &field
		}
	}
	return nil
}

func notNegative[T int | int32 | int64 | time.Duration](value, example T) error {
	if value < 0 {
		return fmt.Errorf("%v is negative; want a value such as %v", value, example)
	}
	return nil
}

func checkSessionTimeout(timeout time.Duration) error {
	if timeout != 0 && (timeout < groups.MinSessionTimeout || timeout > groups.MaxSessionTimeout) {
		return fmt.Errorf("%s is not between %s and %s; want a value such as 45s",
			units.FormatDuration(timeout), units.FormatDuration(groups.MinSessionTimeout), units.FormatDuration(groups.MaxSessionTimeout))
	}
	return nil
}

// checkHeartbeatInterval leaves a member time for a second heartbeat, if one fails.
func checkHeartbeatInterval(interval, sessionTimeout time.Duration) error {
	const shortest = 10 * time.Millisecond
	interval, longest := cmp.Or(interval, groups.DefaultHeartbeatInterval), cmp.Or(sessionTimeout, groups.DefaultSessionTimeout)/2
	if interval < shortest || interval > longest {
		return fmt.Errorf("%s is not between %s and %s, which is half of the session timeout; want a value such as 2s",
			units.FormatDuration(interval), units.FormatDuration(shortest), units.FormatDuration(longest))
	}
	return nil
}

func checkMergeMemory(bytes int64) error {
	if bytes != 0 && bytes < rewrite.MinMemory {
		return fmt.Errorf("%d bytes are too few; want at least %s, such as 256MiB", bytes, units.FormatSize(rewrite.MinMemory))
	}
	return nil
}

func checkZone(zone string) error {
	if zone != "" && meta.CheckTopicName(zone) != nil {
		return fmt.Errorf("%q is not a name of ASCII letters, digits, '.', '_' and '-', such as eu-west-1a", zone)
	}
	return nil
}

func (c Config) checkObjectStore() error {
	switch {
	case c.Store == nil:
		return c.location().CheckObjectStore()
	case c.ObjectStore != "":
		return errors.New("set either it or Store, not both")
	}
	return nil
}

func checkJobs(names []string) error {
	if slices.Equal(names, []string{noJobs}) {
		return nil
	}
	known := builtin.Names()
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%q is not a job; want some of %s, or %s alone", name, strings.Join(known, ","), noJobs)
		}
	}
	return nil
}

func checkExtraJobs(specs []scheduler.Spec) error {
	for _, spec := range specs {
		if slices.Contains(builtin.Names(), spec.Name) {
			return fmt.Errorf("%q is the name of a built-in job; want one with a dot, such as shop.%[1]s", spec.Name)
		}
	}
	_, err := scheduler.New(scheduler.Config{Singletons: new(jobstore.Singletons)}, specs...) // it starts nothing
	return err
}

func checkJobDurations(byJob map[string]time.Duration, limit time.Duration) error {
	known := builtin.Names()
	for _, name := range slices.Sorted(maps.Keys(byJob)) {
		switch d := byJob[name]; {
		case name != allJobs && !slices.Contains(known, name):
			return fmt.Errorf("%q is not a job; want one of %s or %s, such as cleaner=2s", name, strings.Join(known, ", "), allJobs)
		case d < time.Millisecond || d > limit:
			return fmt.Errorf("%s=%s is not between 1ms and %s; want a value such as %[1]s=2s",
				name, units.FormatDuration(d), units.FormatDuration(limit))
		}
	}
	return nil
}
