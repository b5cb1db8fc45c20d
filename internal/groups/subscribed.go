package groups

import (
	"encoding/json"
	"maps"
	"slices"
)

// SubscribedTopics is the [reports.Subscriptions] of this package's formats. It lists each
// topic once, and skips members that it can't decode.
func SubscribedTopics(protocolType string, members []byte) []string {
	var stored struct { // the two have no field in common
		storedGroup
		storedConsumerGroup
	}
	if json.Unmarshal(members, &stored) != nil {
		return nil
	}
	g, subscribed := classicGroup{protocolType: protocolType}, map[string]bool{}
	for _, p := range stored.Members {
		topics, _ := g.topicsOf(&member{storedMember: p})
		for _, topic := range topics {
			subscribed[topic] = true
		}
	}
	for _, topic := range stored.Topics {
		subscribed[topic.Name] = true
	}
	return slices.Collect(maps.Keys(subscribed))
}
