package adminapi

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
