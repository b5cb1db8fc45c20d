package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/auth"
)

// needs is what an API asks of a client: an operation on each resource of a type that its request
// names, or that its answer lists. No client has the zero operation.
type needs struct {
	topic, group, transaction, cluster kmsg.ACLOperation
	// orCluster is an operation on the cluster that is enough for any resource. The role client
	// does not give it.
	orCluster kmsg.ACLOperation

	beforeLogin bool // it is served to anyone
	changes     bool // it is refused while the broker may not change the cluster
}

// accessTable is Kafka's table of operations. An API that it lacks is not served.
func accessTable() map[kmsg.Key]needs {
	return map[kmsg.Key]needs{
		kmsg.ApiVersions:      {beforeLogin: true},
		kmsg.SASLHandshake:    {beforeLogin: true},
		kmsg.SASLAuthenticate: {beforeLogin: true},

		kmsg.Produce:              {topic: acl.Write, transaction: acl.Write},
		kmsg.InitProducerID:       {transaction: acl.Write, cluster: acl.IdempotentWrite}, // or Write on any topic
		kmsg.Fetch:                {topic: acl.Read},
		kmsg.ListOffsets:          {topic: acl.Describe},
		kmsg.OffsetForLeaderEpoch: {topic: acl.Describe, orCluster: acl.ClusterAction},

		kmsg.FindCoordinator:        {group: acl.Describe, transaction: acl.Describe},
		kmsg.JoinGroup:              {group: acl.Read},
		kmsg.SyncGroup:              {group: acl.Read},
		kmsg.Heartbeat:              {group: acl.Read},
		kmsg.LeaveGroup:             {group: acl.Read},
		kmsg.ConsumerGroupHeartbeat: {group: acl.Read, topic: acl.Describe},
		kmsg.OffsetCommit:           {group: acl.Read, topic: acl.Read},
		kmsg.OffsetFetch:            {group: acl.Describe, topic: acl.Describe},
		kmsg.ListGroups:             {group: acl.Describe, orCluster: acl.Describe},
		kmsg.DescribeGroups:         {group: acl.Describe},
		kmsg.ConsumerGroupDescribe:  {group: acl.Describe, topic: acl.Describe},

		kmsg.AddPartitionsToTxn:   {transaction: acl.Write, topic: acl.Write},
		kmsg.AddOffsetsToTxn:      {transaction: acl.Write, group: acl.Read},
		kmsg.TxnOffsetCommit:      {transaction: acl.Write, group: acl.Read, topic: acl.Read},
		kmsg.EndTxn:               {transaction: acl.Write},
		kmsg.DescribeTransactions: {transaction: acl.Describe, topic: acl.Describe},
		kmsg.ListTransactions:     {transaction: acl.Describe},
		kmsg.DescribeProducers:    {topic: acl.Read},

		kmsg.Metadata:                     {topic: acl.Describe}, // and what CreateTopics needs, for a topic's first use
		kmsg.DescribeCluster:              {},
		kmsg.DescribeConfigs:              {topic: acl.DescribeConfigs, cluster: acl.DescribeConfigs},
		kmsg.DescribeLogDirs:              {cluster: acl.Describe, topic: acl.Describe, orCluster: acl.Describe},
		kmsg.ListPartitionReassignments:   {cluster: acl.Describe},
		kmsg.DescribeACLs:                 {orCluster: acl.Describe},
		kmsg.DescribeUserSCRAMCredentials: {orCluster: acl.Describe},
		kmsg.DescribeClientQuotas:         {orCluster: acl.DescribeConfigs},

		kmsg.CreateTopics:              {changes: true, topic: acl.Create, orCluster: acl.Create},
		kmsg.CreatePartitions:          {changes: true, topic: acl.Alter},
		kmsg.DeleteTopics:              {changes: true, topic: acl.Delete, orCluster: acl.Delete},
		kmsg.DeleteRecords:             {changes: true, topic: acl.Delete},
		kmsg.AlterConfigs:              {changes: true, topic: acl.AlterConfigs, cluster: acl.AlterConfigs},
		kmsg.IncrementalAlterConfigs:   {changes: true, topic: acl.AlterConfigs, cluster: acl.AlterConfigs},
		kmsg.AlterPartitionAssignments: {changes: true, cluster: acl.Alter, orCluster: acl.Alter},
		kmsg.DeleteGroups:              {changes: true, group: acl.Delete},
		kmsg.OffsetDelete:              {changes: true, group: acl.Delete, topic: acl.Read},
		kmsg.CreateACLs:                {changes: true, cluster: acl.Alter},
		kmsg.DeleteACLs:                {changes: true, cluster: acl.Alter},
		kmsg.AlterUserSCRAMCredentials: {changes: true, cluster: acl.Alter},
		kmsg.AlterClientQuotas:         {changes: true, cluster: acl.AlterConfigs},
	}
}

// on returns the operation for a type of resource, and the code of its refusal.
func (n needs) on(resource kmsg.ACLResourceType) (kmsg.ACLOperation, *kerr.Error) {
	switch resource {
	case acl.Topic:
		return n.topic, kerr.TopicAuthorizationFailed
	case acl.Group:
		return n.group, kerr.GroupAuthorizationFailed
	case acl.TransactionalID:
		return n.transaction, kerr.TransactionalIDAuthorizationFailed
	default:
		return n.cluster, kerr.ClusterAuthorizationFailed
	}
}

// access decides on the resources of one request.
type access struct {
	rights     acl.Rights
	version    int64 // of the rules that gave them
	needs      needs
	unwritable error // why the broker refuses this request whoever sends it
}

// may reports whether the client has what its request needs on a resource.
func (a access) may(resource kmsg.ACLResourceType, name string) bool {
	operation, _ := a.needs.on(resource)
	return a.rights.On(resource, name).Has(operation) ||
		a.needs.orCluster != 0 && a.rights.WithoutDefaults().On(acl.Cluster, acl.ClusterName).Has(a.needs.orCluster)
}

// operationsOn is for the field of KIP-430.
func (a access) operationsOn(resource kmsg.ACLResourceType, name string) int32 {
	allowed := a.rights.On(resource, name)
	if resource == acl.Cluster && !allowed.Has(acl.Describe) {
		return 0
	}
	return int32(allowed & acl.OperationsOn(resource))
}

// check is [access.may] for a resource that the request names. It logs a refusal, as many responses
// have no field for the cause.
func (c session) check(resource kmsg.ACLResourceType, name string) error {
	operation, code := c.needs.on(resource)
	switch {
	case !c.may(resource, name):
		subject := fmt.Sprintf("%s %q", acl.Word(resource), name)
		if resource == acl.Cluster {
			subject = "the cluster"
		}
		right := acl.Word(cmp.Or(operation, c.needs.orCluster))
		c.log.warn("refused a Kafka request that needs the admin role or an ACL",
			"user", printable(c.user.Name), "operation", right, "resource", printable(subject), "remote", c.remote)
		return refuse(code, "%s on %s needs the admin role or an ACL, which the user %s does not have", right, subject, c.user.Name)
	case c.unwritable != nil:
		c.log.warn("refused a Kafka request that would change the cluster", "cause", printable(c.unwritable.Error()), "remote", c.remote)
		return refuse(code, "%v", c.unwritable)
	}
	return nil
}

func (c session) checkCluster() error { return c.check(acl.Cluster, acl.ClusterName) }

// checkTopicByID keeps the name from a client that gave only the id.
func (c session) checkTopicByID(name string) error {
	err := c.check(acl.Topic, name)
	if err != nil && !c.rights.On(acl.Topic, name).Has(acl.Describe) {
		return refuse(kerr.TopicAuthorizationFailed, "the user %s has no right to the topic with this id", c.user.Name)
	}
	return err
}

// isDenial reports whether err is from [session.check]. Kafka gives that before most others.
func isDenial(err error) bool {
	r, refused := errors.AsType[*refusal](err)
	return refused && (r.code == kerr.TopicAuthorizationFailed || r.code == kerr.GroupAuthorizationFailed ||
		r.code == kerr.TransactionalIDAuthorizationFailed || r.code == kerr.ClusterAuthorizationFailed)
}

// currentAccess looks a client's rights up in memory. After an error it has none, and its connection must close.
func (s *Server) currentAccess(user auth.Identity, from netip.Addr) (access, error) {
	state := s.cfg.Access.Current()
	rights, err := state.Rights(user, from)
	if errors.Is(err, auth.ErrRevoked) {
		s.log.warn("closing a Kafka connection: its user was deleted or has a new password", "user", user.Name, "remote", from)
	} else if err != nil {
		s.logOutage(err)
	}
	return access{rights: rights, version: state.Version}, err
}

// authorize prepares a session for a request. After an error the connection must close.
func (s *Server) authorize(client *session, key kmsg.Key) (err error) {
	if expiry := client.user.Expires; !expiry.IsZero() && !time.Now().Before(expiry) {
		return &protocolError{"closing a Kafka connection whose token or certificate has expired", "the user is " + printable(client.user.Name)}
	}
	needs, listed := s.access[key]
	if !listed {
		return unsupported("%s is open to nobody", key.Name())
	}
	client.access, err = s.currentAccess(client.user, client.from)
	if client.needs = needs; needs.changes {
		client.unwritable = s.cfg.Writable()
	}
	return err
}
