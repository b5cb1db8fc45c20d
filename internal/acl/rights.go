package acl

import "github.com/twmb/franz-go/pkg/kmsg"

// Rights are what one client may do. The zero value allows nothing.
type Rights struct {
	unlimited bool
	byDefault Defaults
	sets      []*ruleSet
}

// Unlimited returns the rights of an admin, which no rule takes away.
func Unlimited() Rights { return Rights{unlimited: true} }

func (r *Rights) add(set *ruleSet) {
	if set != nil {
		r.sets = append(r.sets, set)
	}
}

// WithoutDefaults leaves what rules allow, or unlimited rights.
func (r Rights) WithoutDefaults() Rights {
	r.byDefault = Defaults{}
	return r
}

// On returns the operations that are allowed on a resource. A rule that denies wins over any that allows.
func (r Rights) On(resource kmsg.ACLResourceType, name string) Operations {
	if r.unlimited {
		return everyOperation
	}
	v := verdict{allowed: r.byDefault[resource]}
	for _, set := range r.sets {
		if p := set[resource]; p != nil {
			v = v.with(p.verdictOn(name))
		}
	}
	return v.allowed &^ v.denied
}

// AllowsAny reports whether an operation is allowed on some resource of a type, which need not exist (KIP-679).
func (r Rights) AllowsAny(operation kmsg.ACLOperation, resource kmsg.ACLResourceType) bool {
	const unnamed = "\x00" // no rule has it
	allows := func(name string) bool { return r.On(resource, name).Has(operation) }
	if allows(unnamed) {
		return true
	}
	for _, set := range r.sets {
		if set[resource] == nil {
			continue
		}
		for name := range set[resource].literal {
			if allows(name) {
				return true
			}
		}
		for _, p := range set[resource].prefixes {
			if allows(p.name + unnamed) {
				return true
			}
		}
	}
	return false
}
