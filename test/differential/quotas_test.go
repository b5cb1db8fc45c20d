package differential

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	entityPart  = kmsg.AlterClientQuotasRequestEntryEntity
	quotaOp     = kmsg.AlterClientQuotasRequestEntryOp
	quotaFilter = kmsg.DescribeClientQuotasRequestComponent
)

// neverReached is a rate that throttles no scenario.
const neverReached = 1e12

func alterQuota(entity []entityPart, ops ...quotaOp) *kmsg.AlterClientQuotasRequest {
	return &kmsg.AlterClientQuotasRequest{Version: 1, Entries: []kmsg.AlterClientQuotasRequestEntry{{Entity: entity, Ops: ops}}}
}

func describeQuotas(strict bool, parts ...quotaFilter) *kmsg.DescribeClientQuotasRequest {
	return &kmsg.DescribeClientQuotasRequest{Version: 1, Components: parts, Strict: strict}
}

// entities returns one of each kind that a quota can be for.
func (s *scenario) entities() (all [][]entityPart) {
	for _, user := range [][]entityPart{nil, {{Type: "user"}}, {{Type: "user", Name: new(s.prefix + "u")}}} {
		for _, client := range [][]entityPart{nil, {{Type: "client-id"}}, {{Type: "client-id", Name: new(s.prefix + "c")}}} {
			all = append(all, append(client, user...))
		}
	}
	return all[1:]
}

func (s *scenario) removeQuotas() {
	for _, entity := range s.entities() {
		s.send(alterQuota(entity, quotaOp{Key: "producer_byte_rate", Remove: true}, quotaOp{Key: "consumer_byte_rate", Remove: true}))
	}
}

func alterQuotasEdges(s *scenario) {
	user, produce := entityPart{Type: "user", Name: new(s.prefix + "u")}, quotaOp{Key: "producer_byte_rate", Value: neverReached}
	s.atEachVersion(&kmsg.AlterClientQuotasRequest{}, alterQuota([]entityPart{user}, produce), alterQuota([]entityPart{user}))
	for _, entity := range [][]entityPart{{}, {{Type: "group"}}, {{Type: ""}}, {{Type: "user", Name: new("")}}, {user, {Type: "ip"}}, {{Type: "ip"}}} {
		s.send(alterQuota(entity, produce))
	}
	for _, value := range []float64{0, -1, 0.5, 1.5, 1, 1 << 62, math.MaxFloat64} {
		s.send(alterQuota([]entityPart{user}, quotaOp{Key: "consumer_byte_rate", Value: value}))
		s.send(describeQuotas(false))
	}
	for _, req := range []*kmsg.AlterClientQuotasRequest{
		alterQuota([]entityPart{user}, produce, produce),
		alterQuota([]entityPart{user}, quotaOp{Key: "consumer_byte_rate", Value: 7}),
		alterQuota([]entityPart{user}, quotaOp{Key: "unknown", Value: 1}),
		alterQuota([]entityPart{user}, quotaOp{Key: "request_percentage", Value: 1}),
		alterQuota([]entityPart{user}, quotaOp{Key: "controller_mutation_rate", Value: 1}),
		alterQuota([]entityPart{{Type: "ip"}}, quotaOp{Key: "connection_creation_rate", Value: 1}),
	} {
		req.ValidateOnly = true
		s.send(req)
	}
	s.send(describeQuotas(false))
	s.removeQuotas()
	s.send(describeQuotas(false))
}

func describeQuotasEdges(s *scenario) {
	for i, entity := range s.entities() {
		s.send(alterQuota(entity, quotaOp{Key: pick(s, "producer_byte_rate", "consumer_byte_rate"), Value: neverReached + float64(i)}))
	}
	s.atEachVersion(describeQuotas(false), describeQuotas(true))
	filters := func(kind, name string) [][]quotaFilter {
		return [][]quotaFilter{
			nil, {{EntityType: kind, Match: &name}}, {{EntityType: kind, MatchType: kmsg.QuotasMatchTypeDefault}}, {{EntityType: kind, MatchType: kmsg.QuotasMatchTypeAny}},
		}
	}
	for _, user := range filters("user", s.prefix+"u") {
		for _, client := range filters("client-id", s.prefix+"c") {
			s.send(describeQuotas(false, append(client, user...)...))
			s.send(describeQuotas(true, append(client, user...)...))
		}
	}
	anyOf := func(kind string) quotaFilter {
		return quotaFilter{EntityType: kind, MatchType: kmsg.QuotasMatchTypeAny}
	}
	for _, parts := range [][]quotaFilter{
		{anyOf("")}, {anyOf("group")}, {anyOf("ip")}, {anyOf("ip"), anyOf("user")}, {anyOf("user"), anyOf("user")},
		{{EntityType: "user"}}, {{EntityType: "user", MatchType: 3}}, {{EntityType: "user", MatchType: kmsg.QuotasMatchTypeAny, Match: new("u")}},
	} {
		s.send(describeQuotas(false, parts...))
	}
	s.removeQuotas()
}

func randomAlterQuotas(s *scenario) {
	entity := []entityPart{{Type: "user", Name: new(s.prefix + "u")}, {Type: "client-id", Name: pick(s, nil, new("c"))}}[:1+s.rand.IntN(2)]
	req := alterQuota(entity, some(s, func() quotaOp {
		return quotaOp{Key: pick(s, "producer_byte_rate", "consumer_byte_rate"), Value: float64(s.rand.IntN(10)), Remove: s.oneIn(3)}
	})...)
	req.ValidateOnly = s.oneIn(5)
	s.send(atAnyVersion(s, req))
}

func randomDescribeQuotas(s *scenario) {
	s.send(atAnyVersion(s, describeQuotas(s.oneIn(2), quotaFilter{EntityType: "user", Match: new(s.prefix + "u")})))
}
