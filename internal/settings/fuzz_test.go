package settings

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzAcceptedSettingCanBeStoredAndSetAgain(f *testing.F) {
	for i, k := range keys {
		f.Add(uint8(i), uint8(Set), k.defaultValue)
		f.Add(uint8(i), uint8(Append), " a,,b\x00")
	}
	f.Fuzz(func(t *testing.T, which, op uint8, value string) {
		k := keys[int(which)%len(keys)]
		policy, err := Apply(Topic, nil, []Change{{Key: k.topic, Op: Op(op), Value: value}})
		if err != nil {
			if !errors.Is(err, ErrInvalid) || !utf8.ValidString(err.Error()) || len(err.Error()) > 2000 {
				t.Fatalf("%s=%q is refused with %q", k.topic, value, err)
			}
			return
		}
		for name, stored := range policy {
			if !utf8.ValidString(stored) || strings.Contains(stored, "\x00") {
				t.Fatalf("PostgreSQL can't store %s=%q", name, stored)
			}
			if again, err := Apply(Topic, nil, []Change{{Key: name, Value: stored}}); err != nil || !maps.Equal(again, policy) {
				t.Fatalf("%q, set again, gives %q, %v", policy, again, err)
			}
		}
		if v := (Layers{Topic: policy}).Values(); min(v.RetentionMs, v.RetentionBytes, v.Dedupe.RetentionMs) < NoLimit || v.MaxMessageBytes < 0 {
			t.Fatalf("%q gives %+v", policy, v)
		}
	})
}
