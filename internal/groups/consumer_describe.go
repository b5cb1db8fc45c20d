package groups

import "context"

// ConsumerDescription is a group that uses the consumer protocol, with its members.
type ConsumerDescription struct {
	Phase                  Phase
	Epoch, AssignmentEpoch int32
	Assignor               string
	Members                []Consumer
}

// Consumer describes a member of such a group.
type Consumer struct {
	Identity
	ClientID, ClientHost, RackID string
	Classic                      bool // it uses the classic protocol
	Epoch                        int32
	Topics                       []string
	Regex                        string
	Assigned, Target             []Partition // sorted; the first includes what it has yet to revoke
}

// DescribeConsumerGroup returns the present state of a group that uses the consumer protocol.
func (c *Coordinator) DescribeConsumerGroup(ctx context.Context, name string) (d ConsumerDescription, err error) {
	err = inspect(ctx, c, name, func(g *consumerGroup) error {
		d = ConsumerDescription{Phase: g.phase(), Epoch: g.epoch, AssignmentEpoch: g.assignmentEpoch, Assignor: g.assignor()}
		for _, m := range g.members {
			d.Members = append(d.Members, Consumer{
				Identity: m.identity(), ClientID: m.ClientID, ClientHost: m.ClientHost, RackID: m.RackID,
				Classic: m.Classic != nil, Epoch: m.epoch, Topics: m.Topics, Regex: m.Regex,
				Assigned: sortedPartitions(m.held()), Target: m.target,
			})
		}
		return nil
	})
	return d, err
}
