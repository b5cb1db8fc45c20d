package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/auth"
)

// accessLevel is what a connection may do. A higher level includes the lower ones.
type accessLevel int

const (
	levelAnonymous accessLevel = iota + 1 // has not logged in
	levelClient
	levelAdmin
)

// rule says who may use an API. The zero rule lets nobody.
type rule struct {
	least accessLevel
	// deny builds the response for a user below that level. Without it the connection is closed.
	deny func(request kmsg.Request, reason *string) kmsg.Response
}

func (r rule) allows(who accessLevel) bool { return r.least != 0 && who >= r.least }

// accessTable is the one place that gives rights. An API that it lacks is denied.
func accessTable() map[kmsg.Key]rule {
	anyone, clients := rule{least: levelAnonymous}, rule{least: levelClient}
	return map[kmsg.Key]rule{
		kmsg.ApiVersions:      anyone,
		kmsg.SASLHandshake:    anyone,
		kmsg.SASLAuthenticate: anyone,

		kmsg.Produce:              clients,
		kmsg.InitProducerID:       clients,
		kmsg.Fetch:                clients,
		kmsg.ListOffsets:          clients,
		kmsg.OffsetForLeaderEpoch: clients,

		kmsg.FindCoordinator: clients,
		kmsg.JoinGroup:       clients,
		kmsg.SyncGroup:       clients,
		kmsg.Heartbeat:       clients,
		kmsg.LeaveGroup:      clients,
		kmsg.OffsetCommit:    clients,
		kmsg.OffsetFetch:     clients,
		kmsg.ListGroups:      clients,
		kmsg.DescribeGroups:  clients,

		kmsg.ConsumerGroupHeartbeat: clients,
		kmsg.ConsumerGroupDescribe:  clients,

		kmsg.AddPartitionsToTxn:   clients,
		kmsg.AddOffsetsToTxn:      clients,
		kmsg.TxnOffsetCommit:      clients,
		kmsg.EndTxn:               clients,
		kmsg.DescribeTransactions: clients,
		kmsg.ListTransactions:     clients,
		kmsg.DescribeProducers:    clients,

		kmsg.Metadata:                   clients, // which creates topics only for admins
		kmsg.DescribeCluster:            clients,
		kmsg.DescribeConfigs:            clients,
		kmsg.DescribeLogDirs:            clients,
		kmsg.ListPartitionReassignments: clients,

		kmsg.CreateTopics:              admins(denyCreateTopics),
		kmsg.CreatePartitions:          admins(denyCreatePartitions),
		kmsg.DeleteTopics:              admins(denyDeleteTopics),
		kmsg.DeleteRecords:             admins(denyDeleteRecords),
		kmsg.AlterConfigs:              admins(denyAlterConfigs),
		kmsg.IncrementalAlterConfigs:   admins(denyIncrementalAlterConfigs),
		kmsg.AlterPartitionAssignments: admins(denyReassignments),
		kmsg.DeleteGroups:              admins(denyDeleteGroups),
		kmsg.OffsetDelete:              admins(denyOffsetDelete),
	}
}

// admins is the rule for an API that needs the admin role. deny fills in the response for
// other users.
func admins[Request kmsg.Request, Response kmsg.Response](deny func(Request, Response, *string)) rule {
	return rule{levelAdmin, func(request kmsg.Request, reason *string) kmsg.Response {
		response := request.ResponseKind()
		deny(request.(Request), response.(Response), reason)
		return response
	}}
}

// currentLevel looks up the access level of the connection's user. Without authentication,
// everyone is an admin.
func (c *conn) currentLevel() (accessLevel, error) {
	if c.server.cfg.Users == nil {
		return levelAdmin, nil
	}
	role, err := c.server.cfg.Users.Role(c.user)
	switch {
	case errors.Is(err, auth.ErrRevoked):
		c.server.log.warn("closing a Kafka connection: its user was deleted or has a new password",
			"user", c.user.Name, "remote", c.session.remote)
		return 0, err
	case err != nil:
		c.server.logOutage(err)
		return 0, err
	case role == auth.RoleAdmin:
		return levelAdmin, nil
	case role == auth.RoleClient:
		return levelClient, nil
	default: // a role of a later release, which may have fewer rights
		return levelAnonymous, nil
	}
}

// authorize replaces the handler of a request that the user may not make with its
// refusal. After an error the connection must close.
func (c *conn) authorize(r *request) (err error) {
	if c.session.level, err = c.currentLevel(); err != nil {
		return err
	}
	rule, name := c.server.access[r.api.key], r.api.key.Name()
	var reason string
	switch allowed, unwritable := rule.allows(c.session.level), c.server.cfg.Writable(); {
	case allowed && (rule.least != levelAdmin || unwritable == nil): // the APIs of admins are those that change things
		return nil
	case allowed:
		reason = printable(unwritable.Error())
		c.server.log.warn("refused a Kafka request that would change the cluster", "request", name, "cause", reason, "remote", c.session.remote)
	case rule.deny == nil:
		return unsupported("%s is not open to this user", name)
	default:
		reason = name + " needs the admin role, which the user " + c.user.Name + " does not have"
		c.server.log.warn("refused a Kafka request that needs the admin role", "request", name, "user", c.user.Name, "remote", c.session.remote)
	}
	denial := reply{response: rule.deny(r.body, &reason)}
	r.api.mode, r.api.begin = query, func(*Server, session, request) step {
		return step{finish: func(context.Context) reply { return denial }}
	}
	return nil
}
