package settings

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestDefaultsAreKafkas(t *testing.T) {
	got := Layers{}.Values()
	if got.RetentionMs != 7*24*3600*1000 || got.RetentionBytes != NoLimit || got.MaxMessageBytes != 1048588 ||
		got.LogAppendTime || !got.AutoCreateTopics || got.Partitions != 1 {
		t.Errorf("defaults = %+v", got)
	}
	for _, k := range keys {
		if !k.accepts.valid(k.defaultValue) {
			t.Errorf("%s%s refuses its own default %q", k.topic, k.cluster, k.defaultValue)
		}
	}
}

func TestMostSpecificPolicyWinsKeyByKey(t *testing.T) {
	layers := Layers{
		Topic: map[string]string{"retention.ms": "1"},
		Prefixes: []PrefixLayer{
			{"acme.eu.", map[string]string{"retention.ms": "2", "retention.bytes": "20"}},
			{"acme.", map[string]string{"retention.bytes": "30", "max.message.bytes": "300"}},
		},
		Cluster: map[string]string{"log.retention.ms": "4", "message.max.bytes": "400", "log.message.timestamp.type": "LogAppendTime"},
	}
	got := layers.Values()
	if got.RetentionMs != 1 || got.RetentionBytes != 20 || got.MaxMessageBytes != 300 || !got.LogAppendTime {
		t.Errorf("values = %+v", got)
	}

	entries := layers.DescribeTopic()
	entry := entries[slices.IndexFunc(entries, func(e Entry) bool { return e.Key == "retention.ms" })]
	want := []Origin{
		{Topic, "", "retention.ms", "1"},
		{Prefix, "acme.eu.", "retention.ms", "2"},
		{Cluster, "", "log.retention.ms", "4"},
		{Default, "", "log.retention.ms", "604800000"},
	}
	if entry.Value != "1" || entry.Source != Topic || !slices.Equal(entry.Chain, want) {
		t.Errorf("retention.ms = %+v", entry)
	}
}

func TestFinestRetentionUnitWins(t *testing.T) {
	for want, cluster := range map[int64]map[string]string{
		7_200_000: {"log.retention.hours": "2"},
		180_000:   {"log.retention.hours": "2", "log.retention.minutes": "3"},
		5:         {"log.retention.hours": "2", "log.retention.minutes": "3", "log.retention.ms": "5"},
		NoLimit:   {"log.retention.hours": "-1"},
	} {
		if got := (Layers{Cluster: cluster}).Values().RetentionMs; got != want {
			t.Errorf("%v gives %d ms, want %d", cluster, got, want)
		}
	}
}

func TestApplyEditsACopy(t *testing.T) {
	const list = "leader.replication.throttled.replicas"
	before := map[string]string{"retention.ms": "5", list: "0:1,0:2"}
	got, err := Apply(Topic, before, []Change{
		{"retention.ms", Delete, ""}, {"segment.bytes", Set, " 1000 "}, {list, Append, "0:3,0:2"}, {list, Subtract, "0:1"},
	})
	if want := (map[string]string{"segment.bytes": "1000", list: "0:2,0:3"}); err != nil || !maps.Equal(got, want) {
		t.Errorf("Apply = %v, %v; want %v", got, err, want)
	}
	if before["retention.ms"] != "5" {
		t.Error("Apply changed its argument")
	}
}

func TestClusterTakesTopicNames(t *testing.T) {
	got, err := Apply(Cluster, nil, []Change{{"retention.ms", Set, "9"}})
	if err != nil || !maps.Equal(got, map[string]string{"log.retention.ms": "9"}) {
		t.Errorf("Apply = %v, %v", got, err)
	}
}

func TestBadChangesAreRefusedWithTheCause(t *testing.T) {
	for cause, change := range map[string]Change{
		`unknown key "retention.mss"`:   {"retention.mss", Set, "1"},
		`unknown key ""`:                {"", Set, "1"},
		`got "-2", want a whole`:        {"retention.ms", Set, "-2"},
		`got "999", want -1 or a whole`: {"retention.erase.ms", Set, "999"},
		`got "7d"`:                      {"retention.ms", Set, "7d"},
		`got "9223372036854775808"`:     {"retention.bytes", Set, "9223372036854775808"},
		"delete, compact or":            {"cleanup.policy", Append, "archive"},
		"only on the cluster":           {"num.partitions", Set, "3"},
		"name for retention.ms":         {"log.retention.ms", Set, "3"},
		"only a list":                   {"retention.ms", Append, "3"},
		"control characters":            {"message.format.version", Set, "a\x00b"},
		"at most 8192":                  {"message.format.version", Set, strings.Repeat("x", 9000)},
		"unknown operation 9":           {"retention.ms", 9, "3"},
	} {
		_, err := Apply(Topic, nil, []Change{change})
		if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40v: error %v, want one with %q", change, err, cause)
		}
	}
}

func TestDedupeRetentionNeedsAUnitAndSaturates(t *testing.T) {
	for value, want := range map[string]int64{
		"2m": 120_000, "7d": 604_800_000, "0": NoLimit, "99999999999999999999d": NoLimit,
		"3600": 0, "-1": 0, "-5m": 0, "119s": 0, "1ms": 0, "0.1ns": 0, "": 0, // refused
	} {
		policy, err := Apply(Topic, nil, []Change{{Key: "dedupe.retention", Value: value}})
		if want == 0 {
			if !errors.Is(err, ErrInvalid) {
				t.Errorf("%q: got %v, want a refusal", value, err)
			}
		} else if got := (Layers{Topic: policy}).Values().Dedupe.RetentionMs; err != nil || got != want {
			t.Errorf("%q is %d ms, %v; want %d", value, got, err, want)
		}
	}
}

// An older broker reads any other spelling as 0 ms, and would expire each id at once.
func TestDedupeRetentionOfZeroInAnyUnitIsStoredAsPlainZero(t *testing.T) {
	for _, at := range []Source{Topic, Prefix, Cluster} {
		for _, value := range []string{"0", "0s", " 0ms ", "0d", "0h0m0s", "0.0h"} {
			policy, err := Apply(at, nil, []Change{{Key: "dedupe.retention", Value: value}})
			if err != nil || policy["dedupe.retention"] != "0" {
				t.Errorf("%q on a %s is stored as %q, %v", value, at, policy, err)
			}
		}
	}
}

func TestTheLeastCompactionLagMayNotBeAboveTheGreatest(t *testing.T) {
	lags := []Change{{Key: "max.compaction.lag.ms", Value: "5"}, {Key: "min.compaction.lag.ms", Value: "6"}}
	for _, at := range []Source{Topic, Cluster} {
		if _, err := Apply(at, nil, lags); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), "is 6, which is above") {
			t.Errorf("on a %s: error %v", at, err)
		}
	}
	stored := map[string]string{"max.compaction.lag.ms": "5", "min.compaction.lag.ms": "6"}
	if _, err := Apply(Topic, stored, []Change{{Key: "retention.ms", Value: "1"}}); err != nil {
		t.Errorf("a pair from release 1 prevents another change: %v", err)
	}
}
