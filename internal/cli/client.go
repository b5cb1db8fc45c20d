package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/units"
)

const (
	defaultBroker = "127.0.0.1:9092"
	// pingTimeout is short because no answer to the first request more often
	// means a wrong address than a slow broker.
	pingTimeout = 10 * time.Second
	// redialTimeout is longer than the lease of a crashed broker.
	redialTimeout = 10 * time.Second
	redialBackoff = 500 * time.Millisecond
)

// clientFlags say how a command reaches the cluster.
type clientFlags struct {
	Brokers []address `short:"b" default:"${default_broker}" placeholder:"HOST:PORT" group:"Connection" help:"Kafka addresses to try first (default: ${default})."`
	connectionFlags
	saslFlags
}

// client is a connection to a cluster that has answered.
type client struct {
	kafka    *kgo.Client
	admin    *kadm.Client
	con      *console
	seeds    []string
	security []string // the flags that a suggested command needs
	timeout  time.Duration
}

// connect fails at once if no broker answers, where a Kafka client would retry.
func (f *clientFlags) connect(ctx context.Context, con *console, options ...kgo.Opt) (*client, error) {
	c := &client{con: con, timeout: time.Duration(f.Timeout), security: f.securityArgs()}
	for _, seed := range f.Brokers {
		c.seeds = append(c.seeds, string(seed))
	}
	if len(c.seeds) == 0 {
		return nil, usagef("--brokers: the list is empty; for example --brokers=%s", defaultBroker)
	}
	security, err := f.securityOptions(ctx, con)
	if err != nil {
		return nil, err
	}
	kafka, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(c.seeds...),
		kgo.ClientID("ebb"),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.DisableClientMetrics(),
	}, security, options)...)
	if err != nil {
		return nil, fmt.Errorf("set up the Kafka client: %w", err)
	}
	c.kafka, c.admin = kafka, kadm.NewClient(kafka)

	ping, cancel := context.WithTimeout(ctx, min(c.timeout, pingTimeout))
	defer cancel()
	if err := kafka.Ping(ping); err != nil {
		kafka.Close()
		return nil, f.connectError(con, strings.Join(c.seeds, ", "), err)
	}
	return c, nil
}

func (c *client) close() { c.kafka.Close() }

// do connects, and runs a short exchange within the timeout.
func (f *clientFlags) do(ctx context.Context, con *console, exchange func(context.Context, *client) error) error {
	c, err := f.connect(ctx, con)
	if err != nil {
		return err
	}
	defer c.close()
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return c.withAdvice(exchange(ctx, c))
}

// withAdvice adds what to do to an error that came after connecting.
func (c *client) withAdvice(err error) error {
	if isDialError(err) {
		return fmt.Errorf("%w\nCheck that the broker still runs, and that its --advertise address can be reached from here", err)
	}
	if advice, ok := certificateAdvice(err); ok {
		return fmt.Errorf("%w\n%s", err, advice)
	}
	if isAuthorizationError(err) {
		return fmt.Errorf("%w\nLog in as a user with the admin role, which `%s user list` shows, or with the right, which `%[2]s acl list` shows", err, c.con.program)
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, kgo.ErrRecordTimeout) {
		return fmt.Errorf("%w\nThe cluster took over %s: check the broker's log and its --advertise address, or raise --timeout",
			err, units.FormatDuration(c.timeout))
	}
	return err
}

func isDialError(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial"
}

// sleep waits, and returns false if ctx ends first.
func sleep(ctx context.Context, wait time.Duration) bool {
	select {
	case <-time.After(wait):
		return true
	case <-ctx.Done():
		return false
	}
}

// brokerError is an error code from a broker, with a message for the user.
type brokerError struct {
	code    error
	message string
}

func (e brokerError) Error() string { return e.message }
func (e brokerError) Unwrap() error { return e.code }

// wrapOperation prefixes err with an operation and the name of its topic or group,
// unless err is a [brokerError] that names it already.
func wrapOperation(operation, name string, err error) error {
	if failed, ok := errors.AsType[brokerError](err); ok && strings.Contains(failed.message, strconv.Quote(name)) {
		return err
	}
	return fmt.Errorf("%s %q: %w", operation, name, err)
}

// topicError adds a message to the error, if any, that a broker gave for a topic.
func (c *client) topicError(topic string, code error, message string) error {
	switch {
	case errors.Is(code, kerr.UnknownTopicOrPartition), errors.Is(code, kerr.UnknownTopicID):
		message = fmt.Sprintf("topic %q does not exist\nTo see those that do: %s", topic, c.suggest("topic", "list"))
	case errors.Is(code, kerr.TopicAlreadyExists) && !strings.Contains(message, meta.ErrInternalTopic.Error()):
		message = fmt.Sprintf("topic %q already exists", topic)
	case errors.Is(code, kerr.InvalidTopicException) && message == "" && meta.CheckTopicName(topic) == nil:
		message = meta.InternalTopicError(topic).Error()
	case errors.Is(code, kerr.InvalidTopicException) && message == "":
		message = fmt.Sprintf("%q is not a topic name: use up to 249 ASCII letters, digits, '.', '_' and '-'", topic)
	case errors.Is(code, kerr.TopicAuthorizationFailed) && message == "":
		message = fmt.Sprintf("this needs the admin role or an ACL for topic %q, and a change needs a broker that takes writes", topic)
	case code == nil || message == "":
		return code
	}
	return brokerError{code, message}
}
