package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ebbstream/ebb/internal/sqldb"
)

// Errors that a change of a user can return.
var (
	ErrUnknownUser = errors.New("unknown user")
	ErrInvalidUser = errors.New("invalid user")
)

const (
	// maxUsers bounds the list, which each broker holds in memory.
	maxUsers    = 10_000
	maxUserName = 128
)

// Role says what a user may do.
type Role string

// The roles. An admin may do all that a client may.
const (
	RoleClient Role = "client"
	RoleAdmin  Role = "admin"
)

// User is someone who can log in to the Kafka port.
type User struct {
	Name     string
	Role     Role
	Verifier Verifier
}

// Verifier holds the salted SCRAM credentials of a password, from which the password can't
// be read.
type Verifier struct {
	Salt           []byte // new with each password
	Iterations     int
	SHA256, SHA512 ScramKeys
}

// ScramKeys are the StoredKey and the ServerKey of RFC 5802.
type ScramKeys struct{ Stored, Server []byte }

// UserList is all users at one moment.
type UserList struct {
	Version int64 // never 0, and new after each change
	// DecoyKey is a secret that all brokers share, so that they derive the same fake salt
	// for an unknown user name.
	DecoyKey string
	Users    []User // by name
}

// UserChange creates or changes a user. What it leaves zero stays as it is. A new
// user needs a verifier, and is a client unless Role says otherwise.
type UserChange struct {
	Name     string
	Role     Role
	Verifier *Verifier
}

// CheckUserName returns an [ErrInvalidUser] that says what is wrong with a name.
// A good one needs no escaping in a URL or in SCRAM, and no normalizing.
func CheckUserName(name string) error {
	const punctuation = "._-@"
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(punctuation, r)
	}
	if name == "" || len(name) > maxUserName || strings.ContainsFunc(name, illegal) || strings.ContainsAny(name[:1], punctuation) {
		return fmt.Errorf("%w: the name %.200q is not up to %d ASCII letters, digits, '.', '_', '-' and '@' that begin with a letter or a digit",
			ErrInvalidUser, name, maxUserName)
	}
	return nil
}

// Store keeps the users in the control plane. It is safe for concurrent use.
type Store struct{ db *sqldb.DB }

// NewStore returns the users of a database.
func NewStore(db *sqldb.DB) *Store { return &Store{db} }

// Set applies a change, and returns the user's role and whether it is new.
func (s *Store) Set(ctx context.Context, change UserChange) (role Role, created bool, err error) {
	if err := CheckUserName(change.Name); err != nil {
		return "", false, err
	}
	if !slices.Contains([]Role{"", RoleClient, RoleAdmin}, change.Role) {
		return "", false, fmt.Errorf("%w: the role %.200q is neither %s nor %s", ErrInvalidUser, change.Role, RoleClient, RoleAdmin)
	}
	err = s.db.Do(ctx, sqldb.Write, func(tx *sqldb.Tx) error {
		var (
			users   int
			oldRole string
		)
		lockUsers(tx)
		tx.Queue(`SELECT count(*) FROM users`).Into(&users)
		found := tx.Queue(`SELECT role FROM users WHERE name = $1`, change.Name).Into(&oldRole)
		if err := tx.Send(); err != nil {
			return err
		}
		role, created = cmp.Or(change.Role, Role(oldRole), RoleClient), found.Rows() == 0

		switch v := change.Verifier; {
		case created && v == nil:
			return fmt.Errorf("%w %q: a new one needs a password", ErrUnknownUser, change.Name)
		case created && users >= maxUsers:
			return fmt.Errorf("%w: a cluster can have at most %d users", ErrInvalidUser, maxUsers)
		case v == nil:
			tx.Queue(`UPDATE users SET role = $2 WHERE name = $1`, change.Name, string(role))
		default:
			tx.Queue(`DELETE FROM users WHERE name = $1`, change.Name)
			tx.Queue(`INSERT INTO users (name, role, salt, iterations, sha256_stored_key, sha256_server_key, sha512_stored_key, sha512_server_key)
				VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
				change.Name, string(role), v.Salt, v.Iterations, v.SHA256.Stored, v.SHA256.Server, v.SHA512.Stored, v.SHA512.Server)
		}
		return nil
	})
	return role, created, sqldb.Wrap(err, "set a user")
}

// Delete removes a user.
func (s *Store) Delete(ctx context.Context, name string) error {
	if err := CheckUserName(name); err != nil {
		return err
	}
	var deleted *sqldb.Statement
	err := s.db.Once(ctx, sqldb.Write, func(tx *sqldb.Tx) {
		lockUsers(tx)
		deleted = tx.Queue(`DELETE FROM users WHERE name = $1`, name)
	})
	if err == nil && deleted.Rows() == 0 {
		return fmt.Errorf("%w %q", ErrUnknownUser, name)
	}
	return sqldb.Wrap(err, "delete a user")
}

// lockUsers takes a lock that no transaction holds together with any other.
func lockUsers(tx *sqldb.Tx) { tx.Queue(`UPDATE user_list SET version = version + 1`) }

// List returns the users. If the list's version equals known, the users are left out,
// which makes polling cheap. Pass 0 to get them in any case.
func (s *Store) List(ctx context.Context, known int64) (UserList, error) {
	var (
		list UserList
		user User
		role string
	)
	err := s.db.Once(ctx, sqldb.Read, func(tx *sqldb.Tx) {
		v := &user.Verifier
		tx.Queue(`SELECT version, decoy_key FROM user_list`).Into(&list.Version, &list.DecoyKey)
		tx.Queue(`SELECT name, role, salt, iterations, sha256_stored_key, sha256_server_key, sha512_stored_key, sha512_server_key
			FROM user_list CROSS JOIN users WHERE id = 1 AND version <> $1`, known).
			Into(&user.Name, &role, &v.Salt, &v.Iterations, &v.SHA256.Stored, &v.SHA256.Server, &v.SHA512.Stored, &v.SHA512.Server).
			Each(func() {
				user.Role = Role(role)
				list.Users, user = append(list.Users, user), User{}
			})
	})
	if err != nil {
		return UserList{}, sqldb.Wrap(err, "list the users")
	}
	slices.SortFunc(list.Users, func(a, b User) int { return strings.Compare(a.Name, b.Name) }) // the engines collate differently
	return list, nil
}
