package adminapi

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/acl"
)

// ACL allows or denies an operation on some resources. Its words are Kafka's, in lower case and with hyphens.
type ACL struct {
	Permission string `json:"permission"` // allow or deny
	Principal  string `json:"principal"`  // User:NAME, or User:* for all
	Host       string `json:"host"`       // an IP address, a CIDR block or *
	Operation  string `json:"operation"`  // such as read, describe-configs or all
	Resource   string `json:"resource"`   // topic, group, transactional-id or cluster
	Pattern    string `json:"pattern"`    // literal or prefixed
	Name       string `json:"name"`       // the literal * is any; the cluster's is kafka-cluster
}

// ACLsOf puts rules into words.
func ACLsOf(rules []acl.Rule) []ACL {
	acls := make([]ACL, len(rules))
	for i, r := range rules {
		acls[i] = ACL{
			Permission: acl.Word(r.Permission), Principal: r.Principal, Host: r.Host, Operation: acl.Word(r.Operation),
			Resource: acl.Word(r.Resource), Pattern: acl.Word(r.Type), Name: r.Name,
		}
	}
	return acls
}

// Rule fails with [acl.ErrInvalid].
func (a ACL) Rule() (r acl.Rule, err error) {
	r.Principal, r.Host, r.Name = a.Principal, a.Host, a.Name
	if r.Permission, err = kmsg.ParseACLPermissionType(a.Permission); err != nil {
		return r, fmt.Errorf("%w: the permission %.100q is neither allow nor deny", acl.ErrInvalid, a.Permission)
	}
	if r.Operation, err = kmsg.ParseACLOperation(a.Operation); err != nil {
		return r, fmt.Errorf("%w: %.100q is not an operation, such as read", acl.ErrInvalid, a.Operation)
	}
	if r.Resource, err = kmsg.ParseACLResourceType(a.Resource); err != nil {
		return r, fmt.Errorf("%w: %.100q is not a type of resource, such as topic", acl.ErrInvalid, a.Resource)
	}
	if r.Type, err = kmsg.ParseACLResourcePatternType(a.Pattern); err != nil {
		return r, fmt.Errorf("%w: the pattern %.100q is neither literal nor prefixed", acl.ErrInvalid, a.Pattern)
	}
	return r, r.Check()
}

// ACLList answers GET /v1/acls, and is the body of POST /v1/acls and of POST /v1/acls/delete.
type ACLList struct {
	ACLs []ACL `json:"acls"`
}

// ChangedACLs answers those two.
type ChangedACLs struct {
	Changed []ACL `json:"changed"` // those that were added or deleted
	Total   int   `json:"total"`   // of the cluster, afterwards
}

// QuotaEntity is whom a quota is for: a user, a client id or both. A default stands for each one
// that has no quota by its name.
type QuotaEntity struct {
	User            string `json:"user,omitempty"`
	DefaultUser     bool   `json:"default_user,omitempty"`
	ClientID        string `json:"client_id,omitempty"`
	DefaultClientID bool   `json:"default_client_id,omitempty"`
}

// Quota has an entity's rates, in bytes a second on each broker. It is also the body and the answer of
// POST /v1/quotas. There a rate that is left out stays as it is, and 0 removes one.
type Quota struct {
	QuotaEntity
	Produce *int64 `json:"producer_byte_rate,omitempty"`
	Fetch   *int64 `json:"consumer_byte_rate,omitempty"`
}

// QuotaList answers GET /v1/quotas, in the order of precedence.
type QuotaList struct {
	Quotas []Quota `json:"quotas"`
}
