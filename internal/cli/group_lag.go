package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// groupLags describes groups of either protocol, with their lag. kadm does that only for
// classic ones, and finds no others.
func (c *client) groupLags(ctx context.Context, groups ...string) (kadm.DescribedGroupLags, error) {
	lags, err := c.admin.Lag(ctx, groups...)
	if err != nil {
		return nil, err
	}
	var missing []string
	for name, lag := range lags {
		if isMissing(lag.State, lag.DescribeErr) {
			missing = append(missing, name)
		}
	}
	described, err := c.describeConsumerGroups(ctx, missing...)
	if err != nil || len(described) == 0 {
		return lags, err
	}

	committed := c.admin.FetchManyOffsets(ctx, described.Names()...)
	if err := committed.Error(); err != nil {
		return nil, err
	}
	topics := map[string]bool{}
	for name, g := range described {
		for _, topic := range topicsOf(g) {
			if committed[name].Fetched[topic] == nil {
				committed[name].Fetched[topic] = map[int32]kadm.OffsetResponse{} // so that it counts
			}
		}
		for topic := range committed[name].Fetched {
			topics[topic] = true
		}
	}
	var starts, ends kadm.ListedOffsets
	if names := slices.Collect(maps.Keys(topics)); len(names) > 0 { // none would stand for all
		if starts, err = c.admin.ListStartOffsets(ctx, names...); err != nil {
			return nil, err
		}
		if ends, err = c.admin.ListEndOffsets(ctx, names...); err != nil {
			return nil, err
		}
	}
	for name, g := range described {
		lags[name] = consumerGroupLag(g, kadm.CalculateGroupLagWithStartOffsets(kadm.DescribedGroup{}, committed[name].Fetched, starts, ends))
	}
	return lags, nil
}

// isMissing reports whether DescribeGroups knows no such classic group.
func isMissing(state string, err error) bool {
	return state == "Dead" || errors.Is(err, kerr.GroupIDNotFound)
}

// describeConsumerGroups describes those of the groups that use the consumer protocol (KIP-848).
// It lists them first, as a broker of release 1 does not serve the request that describes them.
func (c *client) describeConsumerGroups(ctx context.Context, groups ...string) (kadm.DescribedConsumerGroups, error) {
	if len(groups) == 0 {
		return nil, nil
	}
	listed, err := c.admin.ListGroupsByType(ctx, []string{"consumer"})
	groups = slices.DeleteFunc(slices.Clone(groups), func(name string) bool {
		_, ok := listed[name]
		return !ok
	})
	if err != nil || len(groups) == 0 {
		return nil, err
	}
	described, err := c.admin.DescribeConsumerGroups(ctx, groups...)
	maps.DeleteFunc(described, func(_ string, g kadm.DescribedConsumerGroup) bool { return errors.Is(g.Err, kerr.GroupIDNotFound) })
	return described, cmp.Or(err, described.Error())
}

// topicsOf lists the topics that a group's members subscribe to, some more than once.
func topicsOf(g kadm.DescribedConsumerGroup) (topics []string) {
	for _, m := range g.Members {
		topics = append(append(topics, m.SubscribedTopics...), m.TargetAssignment.Topics()...)
	}
	return topics
}

// consumerGroupLag adds a group's members to its lag.
func consumerGroupLag(g kadm.DescribedConsumerGroup, lag kadm.GroupLag) kadm.DescribedGroupLag {
	described := kadm.DescribedGroupLag{Group: g.Group, Coordinator: g.Coordinator, State: g.State, Lag: lag}
	for _, m := range g.Members {
		member := kadm.DescribedGroupMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost}
		described.Members, described.Protocol = append(described.Members, member), g.AssignorName
		m.Assignment.Each(func(topic string, partition int32) {
			if l, ok := lag[topic][partition]; ok {
				l.Member = &member
				lag[topic][partition] = l
			}
		})
	}
	return described
}
