package groups

import (
	"encoding/json"
	"maps"
	"slices"
)

// SubscribedTopics is the [reports.Subscriptions] of this package's format. It lists each
// topic once, and skips members that it can't decode.
func SubscribedTopics(protocolType string, members []byte) []string {
	var stored storedGroup
	if json.Unmarshal(members, &stored) != nil {
		return nil
	}
	g, subscribed := group{protocolType: protocolType}, map[string]bool{}
	for _, p := range stored.Members {
		topics, _ := g.topicsOf(&member{storedMember: p})
		for _, topic := range topics {
			subscribed[topic] = true
		}
	}
	return slices.Collect(maps.Keys(subscribed))
}
