package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/ebbstream/ebb/broker"
)

// serveCmd has a flag for each setting of a broker. The config tag names the
// field of [broker.Config] that it fills.
type serveCmd struct {
	Config configFile `placeholder:"FILE" help:"YAML file of these flags by name. A flag wins over its variable, and that over the file."`

	Listen    address `group:"Network" config:"Listen" default:"${default_broker}" help:"Kafka address. Port 0 picks a free one."`
	Advertise address `group:"Network" config:"Advertise" example:"kafka-1.example.com:9092" placeholder:"HOST:PORT" help:"Address that clients are told (default: the bound one)."`
	HTTP      address `group:"Network" config:"HTTP" name:"http" default:"${default_http}" help:"Address of the status page, /metrics, /healthz, /readyz and the admin API."`
	BrokerID  *index  `group:"Network" config:"BrokerID" example:"1" placeholder:"N" help:"Kafka node id (default: assigned)."`
	Zone      string  `group:"Network" config:"Zone" placeholder:"NAME" help:"Where this broker runs. Clients with diskless_az=NAME in their id stay in that zone."`

	Listener            []broker.Listener `group:"Network" config:"Listeners" example:"EXTERNAL://0.0.0.0:9094?advertise=kafka.example.com:9094&tls=true&auth=sasl" placeholder:"URL" help:"A further Kafka port: NAME://HOST:PORT?advertise=HOST:PORT&tls=true&auth=sasl. auth is none, sasl or mtls; tls-cert and tls-key give it a certificate of its own."`
	MaxConnectionsPerIP count             `group:"Network" config:"MaxConnectionsPerIP" name:"max-connections-per-ip" default:"3500" help:"How many of the 4096 Kafka connections one address can have."`

	TLSCert        string `group:"Security" config:"TLSCert" name:"tls-cert" placeholder:"FILE" help:"PEM certificate chain, for TLS on --listen and --http. It is read again when it changes."`
	TLSKey         string `group:"Security" config:"TLSKey" name:"tls-key" placeholder:"FILE" help:"PEM private key of the certificate."`
	TLSClientCA    string `group:"Security" config:"TLSClientCA" name:"tls-client-ca" placeholder:"FILE" help:"PEM authorities for client certificates, on the listeners with auth=mtls or, if there is none, on --listen. The user is the common name."`
	Auth           bool   `group:"Security" config:"Auth" help:"Make the clients of --listen log in with SASL. See 'ebb user'."`
	OAuthIssuer    string `group:"Security" config:"OAuthIssuer" name:"oauth-issuer" placeholder:"URL" help:"Accept OAUTHBEARER tokens from this OpenID Connect issuer, wherever there is SASL. The user is the token's sub."`
	OAuthAudience  string `group:"Security" config:"OAuthAudience" name:"oauth-audience" placeholder:"NAME" help:"The aud that those tokens must have."`
	AdminToken     string `group:"Security" config:"AdminToken" placeholder:"TOKEN" help:"Secret of 16 or more characters that the admin API asks for. Prefer the variable or a file: others can read a command line."`
	AdminTokenFile string `group:"Security" config:"AdminTokenFile" placeholder:"FILE" help:"File that holds that secret."`
	AllowAnonymous bool   `group:"Security" config:"AllowAnonymous" help:"Listen beyond loopback even without --auth or --admin-token."`

	DataDir        string          `group:"Storage" config:"DataDir" default:"./ebb-data" help:"Home of the embedded stores; one broker at a time."`
	ControlPlane   string          `group:"Storage" config:"ControlPlane" placeholder:"URL" help:"postgres://..., which needs --object-store too (default: SQLite in the data directory)."`
	ObjectStore    string          `group:"Storage" config:"ObjectStore" placeholder:"URL" help:"file:///path or s3://bucket/prefix?endpoint=URL&region=R&path-style=true (default: objects/ in the data directory)."`
	ReadOnly       bool            `group:"Storage" config:"ReadOnly" help:"Serve a copy of a cluster's database: write nothing to the object store, run no job, and refuse produces and changes."`
	FlushInterval  *durationOrZero `group:"Storage" config:"FlushInterval" example:"250ms" placeholder:"DURATION" help:"Least gap between uploads; 0 for none (default: 250ms on S3, 5ms on a directory)."`
	BufferSize     size            `group:"Storage" config:"BufferBytes" default:"64MiB" help:"Memory for records that wait for upload and commit."`
	CacheSize      size            `group:"Storage" config:"CacheBytes" default:"256MiB" help:"Memory for the read cache."`
	UploadTTL      duration        `group:"Storage" config:"UploadTTL" default:"15m" help:"Age at which an uncommitted object is an orphan."`
	ProducerExpiry duration        `group:"Storage" config:"ProducerExpiry" default:"24h" help:"Idle time after which a producer's state goes."`

	GroupInitialDelay      durationOrZero `group:"Consumer groups" config:"GroupInitialDelay" default:"500ms" help:"How long an empty classic group waits for more members before its first rebalance; 0 for not at all."`
	GroupSessionTimeout    duration       `group:"Consumer groups" config:"GroupSessionTimeout" default:"45s" help:"How long a member with group.protocol=consumer keeps its partitions without a heartbeat."`
	GroupHeartbeatInterval duration       `group:"Consumer groups" config:"GroupHeartbeatInterval" default:"5s" help:"How often such a member sends a heartbeat. A partition takes up to two to move."`
	OffsetsExpiry          duration       `group:"Consumer groups" config:"OffsetsExpiry" default:"7d" help:"How long the offsets of an empty group are kept."`

	Jobs                   []string       `group:"Jobs" config:"Jobs" placeholder:"NAME" help:"Jobs that this broker runs, or none (default: all)."`
	JobInterval            []jobDuration  `group:"Jobs" config:"JobIntervals" placeholder:"[JOB=]DURATION" help:"Time between a job's ticks (default: ${job_intervals})."`
	JobBudget              []jobDuration  `group:"Jobs" config:"JobBudgets" placeholder:"[JOB=]DURATION" help:"How long one cycle of a job may work, up to 10s (default: ${job_budgets})."`
	JobWorkers             count          `group:"Jobs" config:"JobWorkers" default:"2" help:"How many jobs can run at once."`
	ShutdownGrace          duration       `group:"Jobs" config:"ShutdownGrace" default:"10s" help:"How long a shutdown waits before it cancels what still runs."`
	RetentionInterval      durationOrZero `group:"Jobs" config:"RetentionInterval" default:"30s" help:"Least gap between two trims of one partition; 0 for none."`
	RetentionMaxPartitions count          `group:"Jobs" config:"RetentionMaxPartitions" default:"1000" help:"Most partitions trimmed in one cycle."`
	CleanerGrace           durationOrZero `group:"Jobs" config:"CleanerGrace" default:"1m" help:"How long an unreferenced object stays, for reads in flight; 0 for not at all."`
	CleanerMaxObjects      count          `group:"Jobs" config:"CleanerMaxObjects" default:"20000" help:"Most objects deleted in one cycle."`
	SweeperBatchSize       count          `group:"Jobs" config:"SweeperBatchSize" default:"5000" help:"Most expired rows deleted in one transaction."`
	MergeDelay             duration       `group:"Jobs" config:"MergeDelay" default:"5m" help:"Age at which small extents (runs of one partition's records in one object) are first merged or compacted."`
	MergeMemory            size           `group:"Jobs" config:"MergeMemory" default:"256MiB" help:"Memory for merging and compacting together; at least 16MiB."`

	MetricsMaxTopics index `group:"Metrics and cost" config:"MetricsMaxTopics" default:"500" help:"How many topics have series of their own in /metrics, which needs no token. The rest are summed; 0 names none."`
	MetricsMaxGroups index `group:"Metrics and cost" config:"MetricsMaxGroups" default:"500" help:"The same for consumer groups."`
	PriceStorage     price `group:"Metrics and cost" config:"PriceStorage" default:"0.023" help:"Price of a GiB for a month, for the estimate in 'ebb status'. The defaults are S3 Standard's, in US dollars."`
	PricePut         price `group:"Metrics and cost" config:"PricePut" default:"0.005" help:"Price of 1000 PUT requests."`
	PriceGet         price `group:"Metrics and cost" config:"PriceGet" default:"0.0004" help:"Price of 1000 GET requests."`

	LogFormat string `group:"Logging" enum:"text,json" default:"text" help:"Format of the log on standard error: ${enum}."`
	LogLevel  string `group:"Logging" enum:"debug,info,warn,error" default:"info" help:"Least level logged: ${enum}."`

	fromFile map[string]fileEntry // by the flag's name
}

// stopError is an unclean shutdown. Its cause is reported even if that is a
// cancellation.
type stopError struct{ error }

// Run serves until ctx ends.
func (s *serveCmd) Run(ctx context.Context, con *console, command *kong.Context) error {
	config := s.config()
	var err error
	if config.Logger, err = s.logger(con); err != nil {
		return err
	}
	tuneGC(ctx)
	b, err := broker.Start(ctx, config)
	if bad, ok := errors.AsType[*broker.ConfigError](err); ok {
		return s.flagError(command, bad)
	}
	if err != nil && ctx.Err() != nil {
		config.Logger.Info("stopped during the start", "cause", redact(err.Error()))
		return nil //nolint:nilerr // The user asked for this, and a driver's error need not wrap the cancellation.
	}
	if err != nil {
		return err
	}
	if err := s.printBanner(con, b); err != nil {
		config.Logger.Warn("can't write to standard output", "error", err)
	}
	<-ctx.Done()
	if err := b.Shutdown(); err != nil {
		return stopError{fmt.Errorf("shut down: %w", err)}
	}
	return nil
}

func (s *serveCmd) config() broker.Config {
	config := broker.Config{
		Listen:                 string(s.Listen),
		Advertise:              string(s.Advertise),
		HTTP:                   string(s.HTTP),
		BrokerID:               (*int32)(s.BrokerID),
		Zone:                   s.Zone,
		TLSCert:                s.TLSCert,
		TLSKey:                 s.TLSKey,
		Auth:                   s.Auth,
		AdminToken:             strings.TrimSpace(s.AdminToken), // a mounted secret often ends with a newline
		AdminTokenFile:         s.AdminTokenFile,
		Listeners:              s.Listener,
		MaxConnectionsPerIP:    int(s.MaxConnectionsPerIP),
		TLSClientCA:            s.TLSClientCA,
		OAuthIssuer:            s.OAuthIssuer,
		OAuthAudience:          s.OAuthAudience,
		AllowAnonymous:         s.AllowAnonymous,
		GroupInitialDelay:      s.GroupInitialDelay.explicit(),
		GroupSessionTimeout:    time.Duration(s.GroupSessionTimeout),
		GroupHeartbeatInterval: time.Duration(s.GroupHeartbeatInterval),
		DataDir:                s.DataDir,
		ControlPlane:           s.ControlPlane,
		ObjectStore:            s.ObjectStore,
		ReadOnly:               s.ReadOnly,
		BufferBytes:            int64(s.BufferSize),
		CacheBytes:             int64(s.CacheSize),
		UploadTTL:              time.Duration(s.UploadTTL),
		ProducerExpiry:         time.Duration(s.ProducerExpiry),
		JobIntervals:           byJob(s.JobInterval),
		JobBudgets:             byJob(s.JobBudget),
		JobWorkers:             int(s.JobWorkers),
		ShutdownGrace:          time.Duration(s.ShutdownGrace),
		RetentionInterval:      s.RetentionInterval.explicit(),
		RetentionMaxPartitions: int(s.RetentionMaxPartitions),
		CleanerGrace:           s.CleanerGrace.explicit(),
		CleanerMaxObjects:      int(s.CleanerMaxObjects),
		SweeperBatchSize:       int(s.SweeperBatchSize),
		MergeDelay:             time.Duration(s.MergeDelay),
		MergeMemory:            int64(s.MergeMemory),
		OffsetsExpiry:          time.Duration(s.OffsetsExpiry),
		MetricsMaxTopics:       new(int32(s.MetricsMaxTopics)),
		MetricsMaxGroups:       new(int32(s.MetricsMaxGroups)),
		PriceStorage:           new(float64(s.PriceStorage)),
		PricePut:               new(float64(s.PricePut)),
		PriceGet:               new(float64(s.PriceGet)),
	}
	if s.FlushInterval != nil {
		config.FlushInterval = s.FlushInterval.explicit()
	}
	for _, job := range s.Jobs {
		config.Jobs = append(config.Jobs, strings.TrimSpace(job))
	}
	return config
}

// explicit returns g for a field of [broker.Config], where zero would select
// the default.
func (g durationOrZero) explicit() time.Duration { return max(time.Duration(g), broker.NoWait) }

// jobDuration is JOB=DURATION, or a duration alone for all jobs.
type jobDuration struct {
	job    string
	length duration
}

func (d *jobDuration) UnmarshalText(text []byte) (err error) {
	job, length, named := strings.Cut(string(text), "=")
	if !named {
		job, length = "all", job
	}
	d.job = strings.TrimSpace(job)
	if d.length, err = parseDuration(length); err != nil {
		return fmt.Errorf("%w; for example cleaner=2s", err)
	}
	return nil
}

func byJob(list []jobDuration) map[string]time.Duration {
	durations := make(map[string]time.Duration, len(list))
	for _, d := range list {
		durations[d.job] = time.Duration(d.length)
	}
	return durations
}

func (s *serveCmd) logger(con *console) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(s.LogLevel)); err != nil {
		return nil, usagef("--log-level: %w", err)
	}
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: formatDurations}
	if s.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(con.err, options)), nil
	}
	return slog.New(slog.NewTextHandler(con.err, options)), nil
}

// formatDurations logs a duration with its unit, where JSON would have bare nanoseconds.
func formatDurations(_ []string, attr slog.Attr) slog.Attr {
	if attr.Value.Kind() == slog.KindDuration {
		attr.Value = slog.StringValue(attr.Value.Duration().String())
	}
	return attr
}

// flagError rewrites an error in a broker's config to name flags instead of fields.
func (s *serveCmd) flagError(command *kong.Context, bad *broker.ConfigError) error {
	text := regexp.MustCompile(`broker\.Config\.\w+`).ReplaceAllStringFunc(bad.Err.Error(), func(field string) string {
		return s.flagFor(command, strings.TrimPrefix(field, "broker.Config."))
	})
	return usagef("%s: %s", s.flagFor(command, bad.Field), text)
}

// flagFor names the flag behind a field of [broker.Config], with its variable or its
// place in the file, if it is set there.
func (s *serveCmd) flagFor(command *kong.Context, field string) string {
	for _, flag := range command.Flags() {
		if flag.Tag.Get("config") != field {
			continue
		}
		if _, set := os.LookupEnv(flag.Envs[0]); set {
			return fmt.Sprintf("--%s (%s)", flag.Name, flag.Envs[0])
		}
		if entry, set := s.fromFile[flag.Name]; set && timesGiven(command, flag) == 0 {
			return fmt.Sprintf("--%s (%s)", flag.Name, entry.place)
		}
		return "--" + flag.Name
	}
	return field
}
