package acl

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Filter selects rules as Kafka's requests do (KIP-140). A text that is nil, and the value Any of
// the other fields, match all. The pattern type Match selects the rules that apply to the name.
type Filter struct {
	Resource              kmsg.ACLResourceType
	Type                  kmsg.ACLResourcePatternType
	Name, Principal, Host *string
	Operation             kmsg.ACLOperation
	Permission            kmsg.ACLPermissionType
}

// Check refuses a filter with a value that is unknown.
func (f Filter) Check() error {
	if f.Resource < kmsg.ACLResourceTypeAny || f.Resource > kmsg.ACLResourceTypeUser ||
		f.Type < kmsg.ACLResourcePatternTypeAny || f.Type > Prefixed ||
		f.Operation < kmsg.ACLOperationAny || f.Operation > lastOperation ||
		f.Permission < kmsg.ACLPermissionTypeAny || f.Permission > Allow {
		return fmt.Errorf("%w: the filter has an unknown resource type, pattern type, operation or permission", ErrInvalid)
	}
	return nil
}

// Select returns the rules that match, in their order.
func (f Filter) Select(rules []Rule) (selected []Rule) {
	for _, r := range rules {
		if f.matchesPattern(r.Pattern) && isAnyOr(f.Principal, r.Principal) && isAnyOr(f.Host, r.Host) &&
			(f.Operation == kmsg.ACLOperationAny || f.Operation == r.Operation) &&
			(f.Permission == kmsg.ACLPermissionTypeAny || f.Permission == r.Permission) {
			selected = append(selected, r)
		}
	}
	return selected
}

func (f Filter) matchesPattern(p Pattern) bool {
	switch {
	case f.Resource != kmsg.ACLResourceTypeAny && f.Resource != p.Resource:
		return false
	case f.Type == kmsg.ACLResourcePatternTypeMatch:
		return f.Name == nil || p.covers(*f.Name)
	}
	return (f.Type == kmsg.ACLResourcePatternTypeAny || f.Type == p.Type) && isAnyOr(f.Name, p.Name)
}

func isAnyOr(wanted *string, text string) bool { return wanted == nil || *wanted == text }
