package acl

import "testing"

func FuzzAcceptedRuleSurvivesPrintingAndApplies(f *testing.F) {
	f.Add("allow", "User:ann", "*", "read", "topic", "literal", "orders")
	f.Add("DENY", "User:*", "10.1.2.3/8", "describe-configs", "topic", "prefixed", "*")
	f.Add("allow", "User:CN=a,O=b", "::ffff:10.0.0.1", "all", "transactional_id", "literal", "*")
	f.Fuzz(func(t *testing.T, permission, principal, host, operation, resource, pattern, name string) {
		r, err := Words{permission, principal, host, operation, resource, pattern, name}.Rule()
		if err != nil {
			return
		}
		if again, err := r.Words().Rule(); err != nil || again != r {
			t.Fatalf("%+v becomes %+v, %v", r, again, err)
		}
		r.Permission, r.Operation = Allow, All
		block, _ := parseHost(r.Host)
		if NewIndex([]Rule{r}).Rights(r.Principal[len(UserPrefix):], block.Addr(), Defaults{}).On(r.Resource, r.Name) == 0 {
			t.Errorf("%+v does not apply to its own user, host and name", r)
		}
	})
}
