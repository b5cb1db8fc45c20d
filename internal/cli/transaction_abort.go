package cli

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const noOpenTransaction = "%q has no open transaction."

type transactionAbortCmd struct {
	ID string `arg:"" help:"Transactional id."`

	deletionFlags
}

type abortedTransaction struct {
	ID     string `json:"id"`
	Result string `json:"result"` // aborted or not_open; in a dry run, would_abort
}

// abortPreview is the result of a dry run.
type abortPreview struct {
	abortedTransaction
	loss
}

// Run starts a producer with the id, as Kafka's tools do. It leaves an idle producer alone.
func (cmd *transactionAbortCmd) Run(ctx context.Context, con *console, parent *transactionCmd) error {
	return parent.doDeletion(ctx, con, cmd.deletionFlags, func(ctx context.Context, c *client) (p plan, err error) {
		t, err := c.findTransaction(ctx, cmd.ID)
		if err != nil {
			return p, err
		}
		preview, lines := abortPreview{abortedTransaction: abortedTransaction{cmd.ID, "not_open"}}, []string{fmt.Sprintf(noOpenTransaction, cmd.ID)}
		if t.isOpen() && cmd.previews(con) {
			if preview.loss, err = c.unstableRecords(ctx, t.Partitions); err != nil {
				return p, err
			}
			lines = []string{fmt.Sprintf("This would fence the producer of %q, and abort %s in %s. %s",
				cmd.ID, preview.loss, plural(len(t.Partitions), "partition"), cannotUndo)}
			preview.Result, p.question = "would_abort", lines
		}
		p.dryRun = func() error { return printDryRun(con, parent.JSON, lines, preview) }
		p.apply = func(ctx context.Context) error {
			if len(p.question) > 0 {
				if err := c.checkStillOpen(ctx, t); err != nil {
					return err
				}
			}
			return cmd.abort(ctx, c, t, parent.JSON)
		}
		return p, nil
	})
}

// checkStillOpen keeps an answer about one transaction from aborting the next.
func (c *client) checkStillOpen(ctx context.Context, t transactionDescription) error {
	now, err := c.findTransaction(ctx, t.ID)
	if err == nil && (!now.isOpen() || !now.StartedAt.Equal(t.StartedAt)) {
		return fmt.Errorf("that transaction of %q has ended meanwhile, so nothing was changed", t.ID)
	}
	return err
}

func (cmd *transactionAbortCmd) abort(ctx context.Context, c *client, t transactionDescription, asJSON bool) error {
	result, text := "not_open", noOpenTransaction
	if t.isOpen() {
		result, text = "aborted", "The producer of %q is fenced, and what it had open is aborted."
		request := kmsg.NewPtrInitProducerIDRequest()
		request.TransactionalID, request.TransactionTimeoutMillis = &cmd.ID, 1 // within any limit; the next producer brings its own
		response, err := request.RequestWith(ctx, c.kafka)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		if err != nil {
			return wrapOperation("abort transaction", cmd.ID, err)
		}
	}
	if asJSON {
		return writeJSON(c.con.out, abortedTransaction{cmd.ID, result})
	}
	return c.con.printf(text, cmd.ID)
}

// unstableRecords measures what lies past the stable offsets. That includes other producers' records.
func (c *client) unstableRecords(ctx context.Context, partitions []transactionPartition) (total loss, err error) {
	byTopic := map[string][]index{}
	for _, p := range partitions {
		byTopic[p.Topic] = append(byTopic[p.Topic], index(p.Partition))
	}
	for topic, chosen := range byTopic {
		if isInternal(topic) { // it stands for a group's offsets
			continue
		}
		t, err := c.readContents(ctx, topic, chosen)
		if err != nil {
			return total, err
		}
		stable, err := c.listOffsets(ctx, topic, c.admin.ListCommittedOffsets)
		if err != nil {
			return total, err
		}
		total.add(t.total(stable, t.ends))
	}
	total.RecordsAccuracy, total.BytesAccuracy = atMost, about
	return total, nil
}
