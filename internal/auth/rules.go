package auth

import (
	"context"
	"fmt"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// maxRules bounds the list, which each broker holds in memory.
const maxRules = 100_000

func readRules(tx *sqldb.Tx, rules *[]acl.Rule) {
	var r acl.Rule
	tx.Queue(`SELECT principal, host, resource_type, pattern_type, name, operation, permission FROM acls`).
		Into(&r.Principal, &r.Host, &r.Resource, &r.Type, &r.Name, &r.Operation, &r.Permission).Each(func() { *rules = append(*rules, r) })
}

func ruleRows(rules []acl.Rule) (*sqldb.Table, error) {
	rows := sqldb.NewTable("principal text, host text, resource_type, pattern_type, name text, operation, permission")
	for _, r := range rules {
		if err := r.Check(); err != nil {
			return nil, err
		}
		rows.Add(r.Principal, r.Host, r.Resource, r.Type, r.Name, r.Operation, r.Permission)
	}
	return rows, nil
}

// AddRules stores all of the rules or none. One that is there already is no error.
func (s *Store) AddRules(ctx context.Context, rules []acl.Rule) error {
	rows, err := ruleRows(rules)
	if err != nil || len(rules) == 0 {
		return err
	}
	err = s.db.Do(ctx, sqldb.Write, func(tx *sqldb.Tx) error {
		var total int
		level := lockState(tx)
		tx.Queue(`
			INSERT INTO acls (principal, host, resource_type, pattern_type, name, operation, permission)
			SELECT v.* FROM $1 AS v WHERE true ON CONFLICT (principal, host, resource_type, pattern_type, name, operation, permission) DO NOTHING`, rows)
		tx.Queue(`SELECT count(*) FROM acls`).Into(&total)
		if err := tx.Send(); err != nil {
			return err
		}
		if total > maxRules {
			return fmt.Errorf("%w: a cluster can have at most %d", acl.ErrInvalid, maxRules)
		}
		return level.check("an ACL")
	})
	return sqldb.Wrap(err, "add ACLs")
}

// DeleteRules removes those of the rules that are there.
func (s *Store) DeleteRules(ctx context.Context, rules []acl.Rule) error {
	rows, err := ruleRows(rules)
	if err != nil || len(rules) == 0 {
		return err
	}
	return sqldb.Wrap(s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) {
		lockState(tx)
		tx.Queue(`DELETE FROM acls WHERE (principal, host, resource_type, pattern_type, name, operation, permission) IN (SELECT v.* FROM $1 AS v)`, rows)
	}), "delete ACLs")
}
