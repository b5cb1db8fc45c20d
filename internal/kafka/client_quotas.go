package kafka

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/internal/quota"
)

// The types of entity in the requests of KIP-546.
const userEntity, clientEntity, ipEntity = "user", "client-id", "ip"

// quotaKeys are by [quota.Direction].
func quotaKeys() []string { return []string{"producer_byte_rate", "consumer_byte_rate"} }

func selectors(e *quota.Entity) map[string]*quota.Selector {
	return map[string]*quota.Selector{userEntity: &e.User, clientEntity: &e.Client}
}

// selectorOf takes a null name for the default.
func selectorOf(name *string) quota.Selector {
	if name == nil {
		return quota.Selector{Scope: quota.Default}
	}
	return quota.Selector{Scope: quota.Named, Name: *name}
}

func describeClientQuotasAPI() api {
	return handle(versions{0, 1}, query, (*Server).describeClientQuotas)
}

func (s *Server) describeClientQuotas(ctx context.Context, client session, req *kmsg.DescribeClientQuotasRequest, resp *kmsg.DescribeClientQuotasResponse) error {
	state, err := s.latestAccess(ctx, client)
	if resp.ErrorCode, resp.ErrorMessage = s.codeAndMessage(req, cmp.Or(err, checkQuotaFilter(req.Components))); resp.ErrorCode != 0 {
		return nil
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	for _, entity := range slices.SortedFunc(maps.Keys(state.Quotas), quota.Entity.Compare) {
		var out kmsg.DescribeClientQuotasResponseEntry
		for _, kind := range []string{userEntity, clientEntity} {
			if part := selectors(&entity)[kind]; part.Scope != quota.Ignored {
				out.Entity = append(out.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: kind, Name: nullIfEmpty(part.Name)})
			}
		}
		for direction, rate := range state.Quotas[entity] {
			if rate > 0 {
				out.Values = append(out.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: quotaKeys()[direction], Value: float64(rate)})
			}
		}
		if hasComponents(entity, req.Components) && (!req.Strict || len(out.Entity) == len(req.Components)) {
			resp.Entries = append(resp.Entries, out)
		}
	}
	return nil
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	named := countByKey(components, func(c kmsg.DescribeClientQuotasRequestComponent) string { return c.EntityType })
	for _, c := range components {
		switch {
		case c.EntityType == "" || named[c.EntityType] > 1:
			return refuse(kerr.InvalidRequest, "each part of the filter needs a type of entity of its own")
		case !slices.Contains([]string{userEntity, clientEntity, ipEntity}, c.EntityType):
			return refuse(kerr.UnsupportedVersion, "%q is not a type of entity", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny || (c.Match != nil) != (c.MatchType == kmsg.QuotasMatchTypeExact):
			return refuse(kerr.InvalidRequest, "a part of the filter has an exact name, or matches the default or any without a name")
		}
	}
	if named[ipEntity] > 0 && len(named) > 1 {
		return refuse(kerr.InvalidRequest, "a filter for addresses can have no other part")
	}
	return nil
}

func hasComponents(entity quota.Entity, components []kmsg.DescribeClientQuotasRequestComponent) bool {
	return !slices.ContainsFunc(components, func(c kmsg.DescribeClientQuotasRequestComponent) bool {
		part := selectors(&entity)[c.EntityType]
		return part == nil || part.Scope == quota.Ignored || c.MatchType != kmsg.QuotasMatchTypeAny && *part != selectorOf(c.Match)
	})
}

func alterClientQuotasAPI() api {
	return handle(versions{0, 1}, exclusive, (*Server).alterClientQuotas)
}

func (s *Server) alterClientQuotas(ctx context.Context, client session, req *kmsg.AlterClientQuotasRequest, resp *kmsg.AlterClientQuotasResponse) error {
	denied := client.checkCluster()
	for _, in := range req.Entries {
		change, err := quotaChange(in)
		if err = cmp.Or(denied, err); err == nil && !req.ValidateOnly {
			_, _, err = s.cfg.ControlPlane.Access.SetQuota(ctx, change)
		}
		var out kmsg.AlterClientQuotasResponseEntry
		for _, part := range in.Entity {
			out.Entity = append(out.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		out.ErrorCode, out.ErrorMessage = s.codeAndMessage(req, err)
		resp.Entries = append(resp.Entries, out)
	}
	if denied == nil {
		s.refreshAccess(ctx)
	}
	return nil
}

func quotaChange(in kmsg.AlterClientQuotasRequestEntry) (change quota.Change, err error) {
	for _, part := range in.Entity {
		selector := selectors(&change.Entity)[part.Type]
		if selector == nil || selector.Scope != quota.Ignored {
			return change, refuse(kerr.InvalidRequest, "a quota is for one user, one client-id or both, and can't have this %q", part.Type)
		}
		*selector = selectorOf(part.Name)
	}
	for _, op := range in.Ops {
		switch direction := slices.Index(quotaKeys(), op.Key); {
		case direction < 0:
			return change, refuse(kerr.InvalidRequest, "%q is not a quota that Ebb has: those are %v", op.Key, quotaKeys())
		case change.Rates[direction] != nil:
			return change, errNamedTwice("key")
		case op.Remove:
			change.Rates[direction] = new(int64)
		case op.Value < 1 || op.Value > math.MaxInt64 || op.Value != math.Trunc(op.Value):
			return change, refuse(kerr.InvalidRequest, "%s is %v, and not a whole number of bytes above zero", op.Key, op.Value)
		default:
			change.Rates[direction] = new(int64(min(op.Value, math.Nextafter(math.MaxInt64, 0)))) // a double has no MaxInt64
		}
	}
	return change, change.Check()
}
