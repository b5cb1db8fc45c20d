package kafka

import (
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
)

const (
	transactionsPerPage = 5000
	maxIDPattern        = 1024
)

func listTransactionsAPI() api { return handle(versions{0, 2}, query, (*Server).listTransactions) }

// listTransactions lists the ids for which FindCoordinator names this broker, since clients add up
// the lists of all brokers (KIP-664).
func (s *Server) listTransactions(ctx context.Context, client session, req *kmsg.ListTransactionsRequest, resp *kmsg.ListTransactionsResponse) error {
	for _, state := range distinct(req.StateFilters) {
		if !slices.Contains([]string{"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence"}, state) {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, state)
		}
	}
	matches, err := transactionFilter(req)
	if err == nil {
		onlyOpen := slices.Contains(req.StateFilters, string(meta.TransactionOngoing)) && len(distinct(req.StateFilters)) == 1
		resp.TransactionStates, err = s.ownTransactions(ctx, client, onlyOpen, matches)
	}
	resp.ErrorCode = s.code(req, err)
	return nil
}

func transactionFilter(req *kmsg.ListTransactionsRequest) (func(t *meta.Transaction, now int64) bool, error) {
	pattern := regexp.MustCompile("")
	if text := emptyIfNull(req.TransactionalIDPattern); text != "" { // KIP-1152
		if _, err := regexp.Compile(text[:min(len(text), maxIDPattern)]); err != nil || len(text) > maxIDPattern {
			return nil, refuse(kerr.InvalidRegularExpression, "the pattern is not a regular expression of up to %d bytes", maxIDPattern)
		}
		pattern = regexp.MustCompile(text)
		pattern.Longest()
	}
	states := countByKey(req.StateFilters, func(state string) meta.TransactionState { return meta.TransactionState(state) })
	producers := countByKey(req.ProducerIDFilters, func(id int64) int64 { return id })
	return func(t *meta.Transaction, now int64) bool {
		return (len(states) == 0 || states[t.State] > 0) && (len(producers) == 0 || producers[t.Producer.ID] > 0) &&
			(req.DurationFilterMillis < 0 || now-t.StartedAt > req.DurationFilterMillis) && // KIP-994
			(pattern.String() == "" || pattern.FindString(t.ID) == t.ID)
	}, nil
}

func (s *Server) ownTransactions(
	ctx context.Context, client session, onlyOpen bool, matches func(*meta.Transaction, int64) bool,
) (own []kmsg.ListTransactionsResponseTransactionState, err error) {
	brokers, self := s.latestBrokers(ctx, client), s.cfg.Cluster.Self().ID
	for after := ""; ; {
		page, now, err := s.cfg.ControlPlane.Transactions.List(ctx, onlyOpen, after, transactionsPerPage)
		for _, t := range page {
			if coordinator, _ := membership.Coordinator(brokers, t.ID); coordinator.ID == self && matches(&t, now) && client.may(acl.TransactionalID, t.ID) {
				own = append(own, kmsg.ListTransactionsResponseTransactionState{TransactionalID: t.ID, ProducerID: t.Producer.ID, TransactionState: string(t.State)})
			}
			after = t.ID
		}
		switch {
		case err != nil:
			return nil, err
		case len(own) > maxEntries:
			return nil, refuse(kerr.PolicyViolation, "more than %d transactional ids match: add a filter", maxEntries)
		case len(page) < transactionsPerPage:
			return own, nil
		}
	}
}
