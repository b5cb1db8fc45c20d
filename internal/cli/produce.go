package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ebbstream/ebb/internal/meta"
)

const (
	// The range of batch limits that the Kafka client can work with.
	minBatchBytes, maxBatchBytes = 512, 64 << 20
	// defaultBatchBytes is within the default of max.message.bytes.
	defaultBatchBytes = 1 << 20
	// Upper bounds of the framing around a single record, and around each header.
	batchFramingBytes, headerFramingBytes = 100, 10
	// standardInput is the file name that means standard input.
	standardInput = "-"
)

type produceCmd struct {
	Topic string   `arg:"" help:"Topic to write to. It is created if need be."`
	Files []string `arg:"" optional:"" name:"file" help:"Files to read, in order (default: standard input, also written -)."`

	Key          *string   `short:"k" xor:"key" placeholder:"KEY" help:"Key of every record."`
	KeySeparator separator `xor:"key" example:"'\\t'" placeholder:"TEXT" help:"Split each line into key and value where this first occurs. \\t is a tab. Empty lines are then skipped."`
	Null         *string   `placeholder:"TEXT" help:"Write a value that is exactly this text as null. On a compacted topic that is a tombstone, which deletes its key."`
	Header       []pair    `short:"H" sep:"none" example:"source=import" placeholder:"KEY=VALUE" help:"Header of every record. Repeat it for more."`
	Partition    *index    `short:"p" example:"0" placeholder:"N" help:"Partition to write to (default: by key, or spread)."`
	Compression  string    `short:"z" enum:"none,gzip,snappy,lz4,zstd" default:"snappy" help:"One of ${enum}."`
	Raw          bool      `help:"Keep carriage returns and a byte order mark, and don't convert or check the encoding."`

	clientFlags
}

// Run writes a record for each line, and stops at the first that fails.
func (p *produceCmd) Run(ctx context.Context, con *console) error {
	if len(p.Files) == 0 {
		p.Files = []string{standardInput}
	}
	if err := checkFiles(p.Files); err != nil {
		return err
	}
	var batchBytes int
	err := p.do(ctx, con, func(ctx context.Context, c *client) (err error) {
		batchBytes, err = p.prepareTopic(ctx, c)
		return err
	})
	if err != nil {
		return err
	}
	c, err := p.connect(ctx, con, p.options(batchBytes)...)
	if err != nil {
		return err
	}
	defer c.close()

	written, err := newProducer(p, c, batchBytes).run(ctx)
	con.notef("Wrote %s to %s.", plural(written, "record"), p.Topic)
	return c.withAdvice(err)
}

// checkFiles finds a mistyped name or an unreadable file before anything is written.
func checkFiles(names []string) error {
	for _, name := range names {
		if name == standardInput {
			continue
		}
		info, err := os.Stat(name)
		if err != nil {
			return fmt.Errorf("read %q: %w\nWords after the topic name files; records come from their lines or from standard input",
				name, errors.Unwrap(err))
		}
		if info.IsDir() {
			return fmt.Errorf("read %q: it is a directory\nName the files in it, as with %s/*", name, shellQuote(filepath.Clean(name)))
		}
		if info.Mode().IsRegular() { // opening a named pipe would end its writer
			file, err := os.Open(name)
			if err != nil {
				return fmt.Errorf("read %q: %w\nMake it readable for this user", name, errors.Unwrap(err))
			}
			file.Close()
		}
	}
	return nil
}

// prepareTopic creates the topic if need be, and returns its limit on a batch.
func (p *produceCmd) prepareTopic(ctx context.Context, c *client) (batchBytes int, err error) {
	partitions, err := c.countPartitions(ctx, p.Topic, true)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return 0, fmt.Errorf("topic %q does not exist, and this cluster does not create topics on first use\nTo create it: %s",
			p.Topic, c.suggest("topic", "create", p.Topic))
	}
	if err == nil && p.Partition != nil {
		err = checkPartition(p.Topic, *p.Partition, partitions)
	}
	if err != nil {
		return 0, err
	}
	settings, err := c.topicSettings(ctx, p.Topic)
	if isAuthorizationError(err) { // writing does not need that right
		return defaultBatchBytes, nil
	}
	if err != nil {
		return 0, err
	}
	internal := slices.ContainsFunc(meta.InternalTopics(), func(t *meta.Topic) bool { return t.Name == p.Topic }) // a key would not help
	if strings.Contains(settings["cleanup.policy"].Value, "compact") && !internal && p.Key == nil && p.KeySeparator == "" {
		return 0, usagef("topic %q is compacted, so each record needs a key: add --key or --key-separator", p.Topic)
	}
	limit, err := strconv.Atoi(settings["max.message.bytes"].Value)
	if err != nil {
		return 0, fmt.Errorf("read max.message.bytes of topic %q: %w", p.Topic, err)
	}
	return min(limit, maxBatchBytes), nil
}

func (p *produceCmd) options(batchBytes int) []kgo.Opt {
	codecs := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	timeout := max(time.Duration(p.Timeout), 2*time.Second)
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(p.Topic),
		kgo.ProducerBatchCompression(codecs[p.Compression]),
		kgo.ProducerBatchMaxBytes(int32(max(batchBytes, minBatchBytes))),
		// A commit can take a quarter of a second, so speed needs much in flight.
		kgo.MaxBufferedBytes(maxBatchBytes),
		kgo.MaxBufferedRecords(250_000),
		// The client checks the first only between requests, which last at most the
		// sum of the other two.
		kgo.RecordDeliveryTimeout(timeout),
		kgo.ProduceRequestTimeout(min(timeout/2, time.Minute)),
		kgo.RequestTimeoutOverhead(min(timeout/2, time.Minute)),
		// Otherwise a record in flight to a dead broker is retried for ever.
		kgo.AllowIdempotentProduceCancellation(),
	}
	if p.Partition != nil {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	return options
}
