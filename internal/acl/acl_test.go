package acl

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/ebbstream/ebb/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// allowedByScan is the definition of what an index decides.
func allowedByScan(rules []Rule, user string, from netip.Addr, operation kmsg.ACLOperation, name string) (allowed bool) {
	implies := map[kmsg.ACLOperation]kmsg.ACLOperation{Read: Describe, Write: Describe, Delete: Describe, Alter: Describe, AlterConfigs: DescribeConfigs}
	for _, r := range rules {
		block, _ := netip.ParsePrefix(r.Host)
		applies := r.Resource == Topic && r.covers(name) && (r.Principal == "User:*" || r.Principal == "User:"+user) &&
			(r.Host == "*" || r.Host == from.String() || block.Contains(from))
		named := r.Operation == All || r.Operation == operation
		if applies && named && r.Permission == Deny {
			return false
		}
		allowed = allowed || applies && r.Permission == Allow && (named || implies[r.Operation] == operation)
	}
	return allowed
}

func TestAnIndexDecidesLikeAScanOfTheRules(t *testing.T) {
	var (
		names      = rapid.StringMatching(`[ab]{1,4}|\*`)
		operations = []kmsg.ACLOperation{Read, Write, Alter, Describe, DescribeConfigs, AlterConfigs}
		rule       = rapid.Custom(func(t *rapid.T) Rule {
			return Rule{
				Pattern: Pattern{
					rapid.SampledFrom([]kmsg.ACLResourceType{Topic, Topic, Group}).Draw(t, "resource"),
					rapid.SampledFrom([]kmsg.ACLResourcePatternType{Prefixed, Literal}).Draw(t, "type"), names.Draw(t, "name"),
				},
				Principal:  rapid.SampledFrom([]string{"User:ann", "User:*", "User:bob"}).Draw(t, "principal"),
				Host:       rapid.SampledFrom([]string{"*", "10.0.0.1", "10.0.0.9/24", "10.1.0.0/16", "::1", "::/0"}).Draw(t, "host"),
				Operation:  rapid.SampledFrom(append(operations, All)).Draw(t, "operation"),
				Permission: rapid.SampledFrom([]kmsg.ACLPermissionType{Allow, Allow, Deny}).Draw(t, "permission"),
			}
		})
	)
	all := []string{""}
	for i := 0; len(all[i]) < 5; i++ {
		all = append(all, all[i]+"a", all[i]+"b", all[i]+"c")
	}
	all = append(all, "*", "*c")
	rapid.Check(t, func(t *rapid.T) {
		rules := rapid.SliceOfN(rule, 5, 40).Draw(t, "rules")
		from := netip.MustParseAddr(rapid.SampledFrom([]string{"10.0.0.1", "10.1.2.3", "::1"}).Draw(t, "from"))
		rights := NewIndex(rules).Rights("ann", from, Defaults{})
		operation := rapid.SampledFrom(operations).Draw(t, "operation")
		anywhere := false
		for _, name := range all {
			want := allowedByScan(rules, "ann", from, operation, name)
			if anywhere = anywhere || want; rights.On(Topic, name).Has(operation) != want {
				t.Fatalf("%s on %q: want %t", operation, name, want)
			}
		}
		if rights.AllowsAny(operation, Topic) != anywhere {
			t.Fatalf("%s on any topic: want %t", operation, anywhere)
		}
	})
}

func goodRule() Rule { return Rule{Pattern{Topic, Literal, "t"}, "User:ann", "*", Read, Deny} }

func TestAnAddressMatchesHoweverItIsWritten(t *testing.T) {
	for host, from := range map[string]string{"0:0:0:0:0:0:0:1": "::1", "::ffff:10.0.0.1": "10.0.0.1", "10.0.0.1": "::ffff:10.0.0.1", "fe80::1": "fe80::1%eth0"} {
		r := goodRule()
		r.Host = host
		if NewIndex([]Rule{r}).Rights("ann", netip.MustParseAddr(from), Defaults{Topic: OperationsOf(Read)}).On(Topic, "t").Has(Read) {
			t.Errorf("a rule for %s does not deny %s", host, from)
		}
	}
}

func TestARuleThatCouldNeverApplyIsRefused(t *testing.T) {
	if err := goodRule().Check(); err != nil {
		t.Fatal(err)
	}
	for cause, spoil := range map[string]func(*Rule){
		"DELEGATION_TOKEN":    func(r *Rule) { r.Resource = kmsg.ACLResourceTypeDelegationToken },
		"MATCH":               func(r *Rule) { r.Type = kmsg.ACLResourcePatternTypeMatch },
		"1 to 1024 bytes":     func(r *Rule) { r.Name = "" },
		"without NUL":         func(r *Rule) { r.Name = "a\x00" },
		"kafka-cluster":       func(r *Rule) { r.Resource = Cluster },
		`"user:ann"`:          func(r *Rule) { r.Principal = "user:ann" },
		"up to 256":           func(r *Rule) { r.Principal += strings.Repeat("n", MaxUser) },
		`"app.example"`:       func(r *Rule) { r.Host = "app.example" },
		`"10.0.0.0/33"`:       func(r *Rule) { r.Host = "10.0.0.0/33" },
		`"::ffff:1.0.0.0/99"`: func(r *Rule) { r.Host = "::ffff:1.0.0.0/99" },
		"operation ANY":       func(r *Rule) { r.Operation = kmsg.ACLOperationAny },
		"permission UNKNOWN":  func(r *Rule) { r.Permission = 0 },
	} {
		r := goodRule()
		spoil(&r)
		if err := r.Check(); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error with %s", err, cause)
		}
	}
}

func TestAFilterSelectsByPatternAsKafkaDoes(t *testing.T) {
	var rules []Rule
	for _, p := range []Pattern{{Topic, Literal, "ab"}, {Topic, Literal, "*"}, {Topic, Prefixed, "a"}, {Topic, Prefixed, "ab"}, {Topic, Prefixed, "abc"}, {Group, Literal, "ab"}} {
		rules = append(rules, Rule{p, "User:ann", "*", Read, Allow})
	}
	for kind, want := range map[kmsg.ACLResourcePatternType][]Rule{
		Literal: rules[:1], Prefixed: rules[3:4], kmsg.ACLResourcePatternTypeAny: {rules[0], rules[3]}, kmsg.ACLResourcePatternTypeMatch: rules[:4],
	} {
		f := Filter{Resource: Topic, Type: kind, Name: new("ab"), Operation: kmsg.ACLOperationAny, Permission: Allow}
		if got := f.Select(rules); f.Check() != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", kind, got, want)
		}
	}
}

// BenchmarkCheck times what a request for one topic costs: finding the client's rights, and one decision.
func BenchmarkCheck(b *testing.B) {
	name := func(i int) string { return fmt.Sprintf("company.team-%d.orders", i) }
	for shape, rule := range map[string]func(i int) Rule{
		"100 users": func(i int) Rule {
			return Rule{Pattern{Topic, Literal + kmsg.ACLResourcePatternType(i/100%2), name(i / 100)}, fmt.Sprint("User:", i%100), "*", Read, Allow}
		},
		"one user's literals": func(i int) Rule { return Rule{Pattern{Topic, Literal, name(i)}, "User:0", "*", Read, Allow} },
		"one user's prefixes, and those of all": func(i int) Rule {
			return Rule{Pattern{Topic, Prefixed, name(i)[:len(name(i))-i%7]}, []string{"User:0", "User:*"}[i%2], "*", Read, Allow}
		},
		"one user's hosts": func(i int) Rule {
			return Rule{Pattern{Topic, Prefixed, "company."}, "User:0", fmt.Sprintf("10.0.%d.%d/%d", i/256, i%256, 32-i%4), Read, Allow}
		},
	} {
		b.Run(shape, func(b *testing.B) {
			const count = 10_000
			rules, asked := make([]Rule, count), make([]string, 100)
			for i := range rules {
				rules[i], asked[i%100] = rule(i), name(i%100)
			}
			began, from := time.Now(), netip.MustParseAddr("10.0.0.4")
			index := NewIndex(rules)
			building := time.Since(began)
			for i := 0; b.Loop(); i++ {
				if !index.Rights("0", from, Defaults{}).On(Topic, asked[i%100]).Has(Read) {
					b.Fatalf("%s is denied", asked[i%100])
				}
			}
			b.ReportMetric(building.Seconds()*1000, "build-ms")
		})
	}
}
