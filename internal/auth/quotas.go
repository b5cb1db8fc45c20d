package auth

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/ebbstream/ebb/internal/events"
	"github.com/ebbstream/ebb/internal/quota"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// maxQuotas bounds the table, which each broker holds in memory.
const maxQuotas = 10_000

func readQuotas(tx *sqldb.Tx) quota.Table {
	var (
		table = quota.Table{}
		e     quota.Entity
		rates quota.Rates
	)
	tx.Queue(`SELECT user_scope, user_name, client_scope, client_id, produce_rate, fetch_rate FROM quotas`).
		Into(&e.User.Scope, &e.User.Name, &e.Client.Scope, &e.Client.Name, &rates[quota.Produce], &rates[quota.Fetch]).Each(func() { table[e] = rates })
	return table
}

// SetQuota applies a change, and returns the entity's rates before and after. One that is left without a rate has no quota.
func (s *Store) SetQuota(ctx context.Context, change quota.Change) (before, after quota.Rates, err error) {
	if err := change.Check(); err != nil {
		return before, after, err
	}
	const isEntity = `user_scope = $1 AND user_name = $2 AND client_scope = $3 AND client_id = $4`
	user, client := change.User, change.Client
	err = s.db.Do(ctx, sqldb.Write, func(tx *sqldb.Tx) error {
		var others int
		level := lockState(tx)
		before = quota.Rates{}
		tx.Queue(`DELETE FROM quotas WHERE `+isEntity+` RETURNING produce_rate, fetch_rate`, user.Scope, user.Name, client.Scope, client.Name).
			Into(&before[quota.Produce], &before[quota.Fetch])
		tx.Queue(`SELECT count(*) FROM quotas`).Into(&others)
		if err := tx.Send(); err != nil {
			return err
		}
		after = before
		for direction, rate := range change.Rates {
			if rate != nil && *rate != before[direction] {
				after[direction] = *rate
				events.Record(tx, events.Change{
					Action: events.QuotaSet, Subject: describeEntity(change.Entity), Key: quota.Direction(direction).String(),
					Old: describeRate(before[direction]), New: describeRate(*rate),
				})
			}
		}
		switch {
		case after == quota.Rates{}:
			return nil
		case others >= maxQuotas:
			return fmt.Errorf("%w: a cluster can have at most %d", quota.ErrInvalid, maxQuotas)
		}
		tx.Queue(`INSERT INTO quotas (user_scope, user_name, client_scope, client_id, produce_rate, fetch_rate) VALUES ($1, $2, $3, $4, $5, $6)`,
			user.Scope, user.Name, client.Scope, client.Name, after[quota.Produce], after[quota.Fetch])
		return level.check("a quota")
	})
	return before, after, sqldb.Wrap(err, "set a quota")
}

// describeEntity gives a user's name alone, like the events of users and rules.
func describeEntity(e quota.Entity) string {
	name := func(s quota.Selector) string {
		return map[quota.Scope]string{quota.Default: "(default)", quota.Named: s.Name}[s.Scope]
	}
	if e.Client.Scope == quota.Ignored {
		return name(e.User)
	}
	return strings.TrimSpace(name(e.User) + " client-id=" + name(e.Client))
}

func describeRate(rate int64) string {
	if rate == 0 {
		return ""
	}
	return strconv.FormatInt(rate, 10)
}
