package differential

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ebbstream/ebb/test/harness"
)

func TestComparisonFindsWhatDiffersAndNothingElse(t *testing.T) {
	type topic = kmsg.CreateTopicsResponseTopic
	of := func(topics ...topic) answer { return answer{response: &kmsg.CreateTopicsResponse{Topics: topics}} }
	a, b, exists := topic{Topic: "a"}, topic{Topic: "b"}, kerr.TopicAlreadyExists.Code
	explained := topic{Topic: "a", ErrorCode: exists, ErrorMessage: new("why")}
	for _, c := range []struct {
		kafka, ebb answer
		want       string
	}{
		{of(a, b), of(b, a), ""},
		{of(a, b), of(a), "Topics[b]: NONE, absent"},
		{of(a), of(a, a), "Topics[a]#2: absent, NONE"},
		{of(a), of(topic{Topic: "a", NumPartitions: 2}), "Topics[a].NumPartitions: 0, 2"},
		{of(explained), of(topic{Topic: "a", NumPartitions: 2}), "Topics[a]: TOPIC_ALREADY_EXISTS, NONE"},
		{of(explained), of(topic{Topic: "a", ErrorCode: exists, ErrorMessage: new("in other words")}), ""},
		{of(explained), of(topic{Topic: "a", ErrorCode: exists}), "Topics[a].ErrorMessage: text, none"},
		{of(), answer{closed: true}, ": NONE, no answer"},
		{answer{}, answer{closed: true}, "Closed: false, true"},
	} {
		var found []string
		trees := treeBuilder{time.Now()}
		for _, d := range new(exchange).compare("", trees.ofAnswer(c.kafka), trees.ofAnswer(c.ebb)) {
			found = append(found, fmt.Sprintf("%s: %s, %s", d.path, d.kafka, d.ebb))
		}
		harness.WantEqual(t, fmt.Sprintf("differences of %s and %s", c.kafka, c.ebb), strings.Join(found, "; "), c.want)
	}
}

func TestAnyValueIsNeverAnErrorCode(t *testing.T) {
	e := excuse{apis: apis{kmsg.Fetch}, kafka: anyValue, ebb: anyValue}
	for value, want := range map[string]bool{"7": true, `"text"`: true, success: false, "INVALID_RECORD": false, absent: false, noResponse: false} {
		d := difference{exchange: &exchange{request: &kmsg.FetchRequest{}}, kafka: value, ebb: "0"}
		harness.WantEqual(t, "whether it covers "+value, e.covers(d, ""), want)
	}
}
