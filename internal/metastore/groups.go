package metastore

import (
	"bytes"
	"context"

	"github.com/ebbstream/ebb/internal/events"
	"github.com/ebbstream/ebb/internal/membership"
	"github.com/ebbstream/ebb/internal/meta"
	"github.com/ebbstream/ebb/internal/sqldb"
)

// Groups stores consumer groups, their coordinators and their offsets.
type Groups struct{ *shared }

// coordinatorOf is the recorded incarnation while that is live, and otherwise the
// placement's pick. It is the zero Broker if none is live.
func coordinatorOf(place meta.Placement, live []meta.Broker, group string, recorded int64) meta.Broker {
	for _, b := range live {
		if b.Incarnation == recorded {
			return b
		}
	}
	b, _ := place(live, group)
	return b
}

// Claim records the claimant as the group's coordinator if it is that by
// right, and returns the state with every earlier write in it.
func (s *Groups) Claim(ctx context.Context, name string, by meta.Claimant) (meta.GroupClaim, meta.GroupState, error) {
	if err := meta.CheckGroupName(name); err != nil {
		return meta.GroupClaim{}, meta.GroupState{}, err
	}
	claim := meta.GroupClaim{Incarnation: by.Incarnation}
	var state meta.GroupState
	err := s.db.Do(ctx, sqldb.Urgent, func(tx *sqldb.Tx) error {
		var recorded int64
		row := tx.Queue(`SELECT id, coordinator, generation, phase, protocol_type, members, consumer_protocol FROM groups WHERE name = $1 FOR UPDATE`, name).
			Into(&claim.Group, &recorded, &state.Generation, &state.Phase, &state.ProtocolType, &state.Members, &state.ConsumerProtocol)
		live := membership.ReadLive(tx)
		if err := tx.Send(); err != nil {
			return err
		}
		s.testHook("group read")
		if state.ConsumerProtocol {
			state.Consumers = readConsumers(tx, claim.Group)
		}

		switch {
		case coordinatorOf(by.Placement, *live, name, recorded).Incarnation != by.Incarnation:
			return meta.ErrNotCoordinator
		case recorded == by.Incarnation:
			return nil
		case row.Rows() > 0:
			return takeOver(tx, claim, recorded)
		case !by.Create:
			return meta.ErrUnknownGroup
		}
		tx.Queue(`
			INSERT INTO groups (name, coordinator, idle_since) VALUES ($1, $2, now_ms())
			ON CONFLICT (name) DO NOTHING RETURNING id`, name, by.Incarnation).Into(&claim.Group)
		return nil
	})
	if err == nil && claim.Group == 0 { // a rival created it first
		err = meta.ErrNotCoordinator
	}
	if err != nil {
		return meta.GroupClaim{}, meta.GroupState{}, sqldb.Wrap(err, "claim the group")
	}
	return claim, state, nil
}

// readConsumers queues a read of a locked group's rows in group_members.
func readConsumers(tx *sqldb.Tx, group meta.GroupID) map[int64][]byte {
	var (
		consumers = map[int64][]byte{}
		number    int64
		state     []byte
	)
	tx.Queue(`SELECT number, state FROM group_members WHERE group_id = $1`, group).
		Into(&number, &state).Each(func() { consumers[number] = bytes.Clone(state) })
	return consumers
}

// takeOver moves a locked group away from an incarnation that was seen expired.
// It makes that expiry final first: a renewal that began in time could still
// commit, and leave two brokers answering heartbeats for the group.
func takeOver(tx *sqldb.Tx, claim meta.GroupClaim, from int64) error {
	tx.Queue(`UPDATE brokers SET expires_at = 0 WHERE incarnation = $1 AND expires_at BETWEEN 1 AND now_ms()`, from)
	renewed := tx.Queue(`SELECT id FROM brokers WHERE incarnation = $1 AND expires_at > 0`, from).Into(new(int32))
	if err := tx.Send(); err != nil {
		return err
	}
	if renewed.Rows() > 0 {
		return meta.ErrNotCoordinator
	}
	tx.Queue(`UPDATE groups SET coordinator = $2 WHERE id = $1`, claim.Group, claim.Incarnation)
	return nil
}

// lockGroup is the fence of every write for a group: it locks the row, and fails
// unless the claim still holds. It sends what is queued.
//
// The write that follows leaves only once the lock is held, so even one whose
// caller gave up on it commits before the next claim reads, or never.
func lockGroup(tx *sqldb.Tx, claim meta.GroupClaim) (empty bool, err error) {
	row := tx.Queue(`SELECT idle_since IS NOT NULL FROM groups WHERE id = $1 AND coordinator = $2 FOR UPDATE`,
		claim.Group, claim.Incarnation).Into(&empty)
	lease := tx.Queue(`SELECT id FROM brokers WHERE incarnation = $1 AND expires_at > now_ms()`, claim.Incarnation).Into(new(int32))
	if err := tx.Send(); err != nil {
		return false, err
	}
	if row.Rows() == 0 || lease.Rows() == 0 {
		return false, meta.ErrNotCoordinator
	}
	return empty, nil
}

// Save replaces a group's state.
func (s *Groups) Save(ctx context.Context, claim meta.GroupClaim, state meta.GroupState) error {
	return sqldb.Wrap(s.db.Do(ctx, sqldb.Urgent, func(tx *sqldb.Tx) error {
		if _, err := lockGroup(tx, claim); err != nil {
			return err
		}
		tx.Queue(`
			UPDATE groups SET generation = $2, phase = $3, protocol_type = $4, members = $5, consumer_protocol = $7,
			       idle_since = CASE WHEN $6 THEN coalesce(idle_since, now_ms()) END
			WHERE id = $1`,
			claim.Group, state.Generation, state.Phase, state.ProtocolType, state.Members, len(state.Members) == 0, state.ConsumerProtocol)
		saveConsumers(tx, claim.Group, state)
		return nil
	}), "save the group")
}

// saveConsumers leaves no row to a group that is empty or classic.
func saveConsumers(tx *sqldb.Tx, group meta.GroupID, state meta.GroupState) {
	if !state.ConsumerProtocol || len(state.Members) == 0 {
		tx.Queue(`DELETE FROM group_members WHERE group_id = $1`, group)
		return
	}
	var gone []int64
	changed := sqldb.NewTable("number, state bytea")
	for number, member := range state.Consumers {
		if member == nil {
			gone = append(gone, number)
		} else {
			changed.Add(number, member)
		}
	}
	tx.Queue(`DELETE FROM group_members WHERE group_id = $1 AND number IN $2`, group, sqldb.Ints(gone))
	tx.Queue(`
		INSERT INTO group_members (group_id, number, state) SELECT CAST($1 AS bigint), v.* FROM $2 AS v WHERE true
		ON CONFLICT (group_id, number) DO UPDATE SET state = excluded.state`, group, changed)
}

// Delete deletes an empty group with its offsets.
func (s *Groups) Delete(ctx context.Context, claim meta.GroupClaim) error {
	return sqldb.Wrap(s.db.Do(ctx, sqldb.Urgent, func(tx *sqldb.Tx) error {
		empty, err := lockGroup(tx, claim)
		if err != nil {
			return err
		}
		if !empty {
			return meta.ErrGroupNotEmpty
		}
		err = dropOffsets(tx, claim.Group, events.GroupDelete, func(meta.LogID) bool { return true })
		tx.Queue(`DELETE FROM groups WHERE id = $1`, claim.Group)
		return err
	}), "delete the group")
}
