package auth

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ebbstream/ebb/internal/acl"
	"github.com/ebbstream/ebb/internal/events"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// maxRules bounds the list, which each broker holds in memory.
const maxRules = 100_000

const ruleColumns = `principal, host, resource_type, pattern_type, name, operation, permission`

func scanRules(statement *sqldb.Statement, rules *[]acl.Rule) {
	var r acl.Rule
	statement.Into(&r.Principal, &r.Host, &r.Resource, &r.Type, &r.Name, &r.Operation, &r.Permission).Each(func() { *rules = append(*rules, r) })
}

func recordRules(tx *sqldb.Tx, action events.Action, rules []acl.Rule) {
	changes := make([]events.Change, len(rules))
	for i, r := range slices.SortedFunc(slices.Values(rules), acl.Rule.Compare) {
		changes[i] = events.Change{Action: action, Subject: strings.TrimPrefix(r.Principal, acl.UserPrefix), Key: "rule"}
		text := fmt.Sprintf("%s %s from %s on %s %s %s", acl.Word(r.Permission), acl.Word(r.Operation), r.Host, acl.Word(r.Type), acl.Word(r.Resource), r.Name)
		if action == events.ACLAdd {
			changes[i].New = text
		} else {
			changes[i].Old = text
		}
	}
	events.Record(tx, changes...)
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
		var (
			total int
			added []acl.Rule
		)
		level := lockState(tx)
		scanRules(tx.Queue(`
			INSERT INTO acls (`+ruleColumns+`) SELECT v.* FROM $1 AS v WHERE true
			ON CONFLICT (`+ruleColumns+`) DO NOTHING RETURNING `+ruleColumns, rows), &added)
		tx.Queue(`SELECT count(*) FROM acls`).Into(&total)
		if err := tx.Send(); err != nil {
			return err
		}
		if total > maxRules {
			return fmt.Errorf("%w: a cluster can have at most %d", acl.ErrInvalid, maxRules)
		}
		recordRules(tx, events.ACLAdd, added)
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
	return sqldb.Wrap(s.db.Do(ctx, sqldb.Write, func(tx *sqldb.Tx) error {
		var deleted []acl.Rule
		lockState(tx)
		scanRules(tx.Queue(`DELETE FROM acls WHERE (`+ruleColumns+`) IN (SELECT v.* FROM $1 AS v) RETURNING `+ruleColumns, rows), &deleted)
		err := tx.Send()
		recordRules(tx, events.ACLDelete, deleted)
		return err
	}), "delete ACLs")
}
