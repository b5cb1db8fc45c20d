package sqldb

import "testing"

func TestOnlyThreeFormsAreRewrittenToFixThePlan(t *testing.T) {
	for sql, want := range map[SQL]string{
		"a IN (SELECT f(b) WHERE t.c IN (\n SELECT d)) OR e IN (SELECT g)": "a = ANY(ARRAY(SELECT f(b) WHERE t.c = ANY(ARRAY(\n SELECT d)))) OR e = ANY(ARRAY(SELECT g))",
		"t.a in (select b) AND c==d":                                       "t.a = ANY(ARRAY(select b)) AND c=ANY(ARRAY[d])",
		"t.a == v.a AND t.b = v.b":                                         "t.a = ANY(ARRAY[v.a]) AND t.b = v.b",
		"row_key(a, b) IN (SELECT row_key(a, b) FROM t)":                   "ctid = ANY(ARRAY(SELECT ctid FROM t))",
		"row_key(t.a, t.b) IN (SELECT row_key(u.a, u.b) FROM u)":           "t.ctid = ANY(ARRAY(SELECT u.ctid FROM u))",
		"a NOT IN (SELECT b)":                                              "a NOT IN (SELECT b)",
		"(a, b) IN (SELECT c, d)":                                          "(a, b) IN (SELECT c, d)",
		"a IN (1, 2)":                                                      "a IN (1, 2)",
	} {
		got, err := (&dialect{postgres: true}).translate("SELECT "+sql, nil)
		ok(t, err)
		if got.sql != "SELECT "+want {
			t.Errorf("%q became %q, want %q", sql, got.sql, want)
		}
	}
}
