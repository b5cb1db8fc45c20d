package cli

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestAHeaderKeyThatIsNotTextSurvivesJSON(t *testing.T) {
	var out strings.Builder
	record := &kgo.Record{Headers: []kgo.RecordHeader{{Key: "\xff", Value: []byte("a")}, {Key: ""}}}
	const want = `"headers":[{"key":null,"key_base64":"/w==","value":"a"},{"key":"","value":null}]`
	if err := writeJSON(&out, newJSONRecord(record)); err != nil || !strings.Contains(out.String(), want) {
		t.Errorf("got %s, %v", &out, err)
	}
}
