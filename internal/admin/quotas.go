package admin

import (
	"maps"
	"net/http"
	"slices"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/quota"
)

func quotaRoutes() []route {
	return []route{handle("GET /v1/quotas", (*backend).listQuotas), handle("POST /v1/quotas", (*backend).setQuota)}
}

func (b *backend) listQuotas(r *http.Request, _ adminapi.Empty) (adminapi.QuotaList, error) {
	state, err := b.Access.Refresh(r.Context())
	list := adminapi.QuotaList{Quotas: []adminapi.Quota{}}
	for _, entity := range slices.SortedFunc(maps.Keys(state.Quotas), quota.Entity.Compare) {
		list.Quotas = append(list.Quotas, quotaOf(entity, state.Quotas[entity]))
	}
	return list, err
}

func (b *backend) setQuota(r *http.Request, in adminapi.Quota) (adminapi.Quota, error) {
	switch {
	case in.Produce == nil && in.Fetch == nil:
		return in, statusErrorf(http.StatusBadRequest, `nothing to set: give "producer_byte_rate", "consumer_byte_rate" or both`)
	case in.User != "" && in.DefaultUser, in.ClientID != "" && in.DefaultClientID:
		return in, statusErrorf(http.StatusBadRequest, "give a name or the default, and not both")
	}
	change := quota.Change{Entity: quota.Entity{User: selectorOf(in.User, in.DefaultUser), Client: selectorOf(in.ClientID, in.DefaultClientID)}}
	change.Rates[quota.Produce], change.Rates[quota.Fetch] = in.Produce, in.Fetch
	before, after, err := b.ControlPlane.Access.SetQuota(r.Context(), change)
	if err != nil {
		return in, err
	}
	if before == after && after == (quota.Rates{}) {
		return in, statusErrorf(http.StatusNotFound, "there is no such quota")
	}
	_, _ = b.Access.Refresh(r.Context()) // the change is stored, and a later poll brings it
	return quotaOf(change.Entity, after), nil
}

func selectorOf(name string, isDefault bool) quota.Selector {
	switch {
	case isDefault:
		return quota.Selector{Scope: quota.Default}
	case name != "":
		return quota.Selector{Scope: quota.Named, Name: name}
	}
	return quota.Selector{}
}

func quotaOf(e quota.Entity, rates quota.Rates) adminapi.Quota {
	rate := func(direction quota.Direction) *int64 {
		if rates[direction] == 0 {
			return nil
		}
		return &rates[direction]
	}
	return adminapi.Quota{Produce: rate(quota.Produce), Fetch: rate(quota.Fetch), QuotaEntity: adminapi.QuotaEntity{
		User: e.User.Name, DefaultUser: e.User.Scope == quota.Default, ClientID: e.Client.Name, DefaultClientID: e.Client.Scope == quota.Default,
	}}
}
