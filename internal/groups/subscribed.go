package groups

import (
	"encoding/json"
	"maps"
	"slices"
)

// SubscribedTopics is the [reports.Subscriptions] of this package's format.
// It names each topic once, and passes over members that it can't read.
func SubscribedTopics(protocolType string, members []byte) []string {
	var stored storedMembers
	if json.Unmarshal(members, &stored) != nil {
		return nil
	}
	g, subscribed := group{protocolType: protocolType}, map[string]bool{}
	for _, p := range stored.Members {
		topics, _ := g.topicsOf(&member{profile: p})
		for _, topic := range topics {
			subscribed[topic] = true
		}
	}
	return slices.Collect(maps.Keys(subscribed))
}
