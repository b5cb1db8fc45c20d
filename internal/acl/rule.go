// Package acl has Kafka's model of access rules, and decides by them. It does no I/O.
package acl

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ErrInvalid is a rule or a filter that can't be used.
var ErrInvalid = errors.New("invalid ACL")

const (
	// Wildcard stands for every user, host or name.
	Wildcard = "*"
	// UserPrefix begins each principal.
	UserPrefix = "User:"
	// ClusterName is that of the one resource of the type [Cluster].
	ClusterName = "kafka-cluster"

	// MaxUser bounds the name of a principal, in bytes.
	MaxUser = 256
	maxName = 1024
)

// The types of resource.
const (
	Topic           = kmsg.ACLResourceTypeTopic
	Group           = kmsg.ACLResourceTypeGroup
	Cluster         = kmsg.ACLResourceTypeCluster
	TransactionalID = kmsg.ACLResourceTypeTransactionalId
)

// The operations that some request needs. A rule can name Kafka's others too.
const (
	All             = kmsg.ACLOperationAll
	Read            = kmsg.ACLOperationRead
	Write           = kmsg.ACLOperationWrite
	Create          = kmsg.ACLOperationCreate
	Delete          = kmsg.ACLOperationDelete
	Alter           = kmsg.ACLOperationAlter
	Describe        = kmsg.ACLOperationDescribe
	ClusterAction   = kmsg.ACLOperationClusterAction
	DescribeConfigs = kmsg.ACLOperationDescribeConfigs
	AlterConfigs    = kmsg.ACLOperationAlterConfigs
	IdempotentWrite = kmsg.ACLOperationIdempotentWrite

	lastOperation kmsg.ACLOperation = 15 // TwoPhaseCommit
)

// The ways in which a rule names resources (KIP-290), and its permissions.
const (
	Literal  = kmsg.ACLResourcePatternTypeLiteral
	Prefixed = kmsg.ACLResourcePatternTypePrefixed

	Allow = kmsg.ACLPermissionTypeAllow
	Deny  = kmsg.ACLPermissionTypeDeny
)

// Pattern names some resources.
type Pattern struct {
	Resource kmsg.ACLResourceType
	Type     kmsg.ACLResourcePatternType
	Name     string
}

// Rule allows or denies an operation on some resources.
type Rule struct {
	Pattern
	Principal  string // such as User:ann
	Host       string // an IP address, a CIDR block (KIP-1276) or the wildcard
	Operation  kmsg.ACLOperation
	Permission kmsg.ACLPermissionType
}

// Check returns an [ErrInvalid] that says what is wrong. Unlike Kafka it refuses a rule that could
// never apply, since one that denies would fail in silence.
func (r Rule) Check() error {
	user, isUser := strings.CutPrefix(r.Principal, UserPrefix)
	_, isHost := parseHost(r.Host)
	switch {
	case r.Resource < Topic || r.Resource > TransactionalID:
		return fmt.Errorf("%w: a resource is a topic, a group, a transactional id or the cluster, and not of the type %s", ErrInvalid, r.Resource)
	case r.Type != Literal && r.Type != Prefixed:
		return fmt.Errorf("%w: a pattern is literal or prefixed, and not of the type %s", ErrInvalid, r.Type)
	case !IsText(r.Name, maxName):
		return fmt.Errorf("%w: a resource's name has 1 to %d bytes of UTF-8 without NUL", ErrInvalid, maxName)
	case r.Resource == Cluster && r.Name != ClusterName:
		return fmt.Errorf("%w: the cluster's name is %s", ErrInvalid, ClusterName)
	case !isUser || !IsText(user, MaxUser):
		return fmt.Errorf("%w: the principal %.300q is not %s and a name of up to %d bytes, or %[3]s%[5]s", ErrInvalid, r.Principal, UserPrefix, MaxUser, Wildcard)
	case !isHost:
		return fmt.Errorf("%w: the host %.100q is not an IP address, a block such as 10.0.0.0/8, or %s", ErrInvalid, r.Host, Wildcard)
	case r.Operation < All || r.Operation > lastOperation:
		return fmt.Errorf("%w: a rule can't have the operation %s", ErrInvalid, r.Operation)
	case r.Permission != Allow && r.Permission != Deny:
		return fmt.Errorf("%w: a rule allows or denies, and can't have the permission %s", ErrInvalid, r.Permission)
	}
	return nil
}

// IsText reports whether a name is not empty, and can be stored within a limit.
func IsText(name string, maxBytes int) bool {
	return name != "" && len(name) <= maxBytes && utf8.ValidString(name) && !strings.ContainsRune(name, 0)
}

// parseHost returns the zero prefix for the wildcard.
func parseHost(host string) (block netip.Prefix, ok bool) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()), addr.Zone() == ""
	}
	block, err := netip.ParsePrefix(host)
	return block.Masked(), host == Wildcard || err == nil && !block.Addr().Is4In6()
}

// Compare orders rules by their patterns first.
func (r Rule) Compare(other Rule) int {
	return cmp.Or(
		cmp.Compare(r.Resource, other.Resource), strings.Compare(r.Name, other.Name), cmp.Compare(r.Type, other.Type),
		strings.Compare(r.Principal, other.Principal), strings.Compare(r.Host, other.Host),
		cmp.Compare(r.Permission, other.Permission), cmp.Compare(r.Operation, other.Operation))
}

// Overlaps reports whether two patterns have a resource in common.
func (p Pattern) Overlaps(other Pattern) bool {
	return p.Resource == other.Resource && (p.covers(other.Name) || other.covers(p.Name))
}

// covers reports whether the pattern includes a name.
func (p Pattern) covers(name string) bool {
	if p.Type == Prefixed {
		return strings.HasPrefix(name, p.Name)
	}
	return p.Name == name || p.Name == Wildcard
}
