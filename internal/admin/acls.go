package admin

import (
	"net/http"
	"slices"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/adminapi"
)

func aclRoutes() []route {
	return []route{
		handle("GET /v1/acls", (*backend).listACLs),
		handle("POST /v1/acls", (*backend).addACLs),
		handle("POST /v1/acls/delete", (*backend).deleteACLs),
	}
}

func (b *backend) listACLs(r *http.Request, _ adminapi.Empty) (adminapi.ACLList, error) {
	state, err := b.Access.Refresh(r.Context())
	return adminapi.ACLList{ACLs: aclsOf(state.Rules)}, err
}

func (b *backend) addACLs(r *http.Request, in adminapi.ACLList) (adminapi.ChangedACLs, error) {
	return b.changeACLs(r, in, false, func(rules []acl.Rule) error { return b.ControlPlane.Access.AddRules(r.Context(), rules) })
}

func (b *backend) deleteACLs(r *http.Request, in adminapi.ACLList) (adminapi.ChangedACLs, error) {
	return b.changeACLs(r, in, true, func(rules []acl.Rule) error { return b.ControlPlane.Access.DeleteRules(r.Context(), rules) })
}

// changeACLs applies a change to those of the request's rules that exist, or to those that don't.
func (b *backend) changeACLs(r *http.Request, in adminapi.ACLList, existing bool, change func([]acl.Rule) error) (out adminapi.ChangedACLs, err error) {
	state, err := b.Access.Refresh(r.Context())
	if err != nil {
		return out, err
	}
	var rules []acl.Rule
	for _, a := range in.ACLs {
		rule, err := acl.Words(a).Rule()
		if err != nil {
			return out, err
		}
		if _, exists := slices.BinarySearchFunc(state.Rules, rule, acl.Rule.Compare); exists == existing {
			rules = append(rules, rule)
		}
	}
	slices.SortFunc(rules, acl.Rule.Compare)
	rules = slices.Compact(rules)
	if err := change(rules); err != nil {
		return out, err
	}
	state, _ = b.Access.Refresh(r.Context()) // the change is stored, and a later poll brings it
	return adminapi.ChangedACLs{Changed: aclsOf(rules), Total: len(state.Rules)}, nil
}

func aclsOf(rules []acl.Rule) []adminapi.ACL {
	acls := make([]adminapi.ACL, len(rules))
	for i, r := range rules {
		acls[i] = adminapi.ACL(r.Words())
	}
	return acls
}
