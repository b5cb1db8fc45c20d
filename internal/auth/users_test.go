package auth

import (
	"errors"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ebbstream/ebb/internal/schema/schematest"
	"github.com/ebbstream/ebb/internal/testenv"
)

func verifierOf(seed byte) *Verifier {
	return &Verifier{
		SHA256: Credential{[]byte{seed, 0}, 4096, []byte{seed, 1}, []byte{seed, 2}},
		SHA512: Credential{[]byte{seed, 5}, 8192, []byte{seed, 3}, []byte{seed, 4}},
	}
}

func TestChangeOfAUserKeepsWhatItDoesNotName(t *testing.T) {
	testenv.OnBothEngines(t, func(t *testing.T, dsn string) {
		store := NewStore(schematest.Open(t, dsn))
		known, err := store.Read(t.Context(), 0)
		must(t, err)
		for _, step := range []struct {
			change  UserChange
			created bool
			want    []User
		}{
			{UserChange{"bob", "", nil, verifierOf(1)}, true, []User{{"bob", RoleClient, false, *verifierOf(1)}}},
			{UserChange{"bob", RoleAdmin, nil, nil}, false, []User{{"bob", RoleAdmin, false, *verifierOf(1)}}},
			{UserChange{"bob", "", nil, verifierOf(2)}, false, []User{{"bob", RoleAdmin, false, *verifierOf(2)}}},
			{UserChange{"Zoe", RoleClient, nil, verifierOf(3)}, true, []User{{"Zoe", RoleClient, false, *verifierOf(3)}, {"bob", RoleAdmin, false, *verifierOf(2)}}},
		} {
			user, created, err := store.Set(t.Context(), step.change)
			must(t, err)
			list, err := store.Read(t.Context(), known.Version)
			must(t, err)
			if user.Role != step.want[0].Role || created != step.created || !reflect.DeepEqual(list.Users, step.want) {
				t.Fatalf("%v: got %s, %t and %v", step.change, user.Role, created, list.Users)
			}
			known.Version = list.Version
		}

		same, err := NewStore(schematest.Open(t, dsn)).Read(t.Context(), known.Version)
		must(t, err)
		if !reflect.DeepEqual(same, State{Version: known.Version}) || len(known.DecoyKey) < 32 {
			t.Errorf("with no change: got %v, want %v", same, known)
		}
		must(t, store.Delete(t.Context(), "bob"))
		rest, err := store.Read(t.Context(), known.Version)
		must(t, err)
		if len(rest.Users) != 1 || rest.Users[0].Name != "Zoe" {
			t.Errorf("after a delete: got %v", rest.Users)
		}
	})
}

func TestBadChangeOfAUserIsRefused(t *testing.T) {
	testenv.OnBothEngines(t, func(t *testing.T, dsn string) {
		store := NewStore(schematest.Open(t, dsn))
		want := func(err, want error) {
			t.Helper()
			if !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		set := func(change UserChange) error {
			_, _, err := store.Set(t.Context(), change)
			return err
		}
		for _, name := range []string{"", "..", "a,b", "a\x00", "\xff", "zoë", strings.Repeat("a", maxUserName+1)} {
			want(set(UserChange{name, "", nil, verifierOf(1)}), ErrInvalidUser)
			want(store.Delete(t.Context(), name), ErrInvalidUser)
		}
		want(set(UserChange{"bob", "root", nil, verifierOf(1)}), ErrInvalidUser)
		want(set(UserChange{"bob", RoleAdmin, nil, nil}), ErrUnknownUser)
		want(store.Delete(t.Context(), "bob"), ErrUnknownUser)
	})
}

func TestUserThatManyCreateAtOnceIsCreatedOnce(t *testing.T) {
	testenv.OnBothEngines(t, func(t *testing.T, dsn string) {
		store := NewStore(schematest.Open(t, dsn))
		var (
			setting   sync.WaitGroup
			creations atomic.Int32
		)
		for seed := range byte(8) {
			setting.Go(func() {
				if _, created, err := store.Set(t.Context(), UserChange{"bob", "", nil, verifierOf(seed)}); err != nil {
					t.Error(err)
				} else if created {
					creations.Add(1)
				}
			})
		}
		setting.Wait()
		if creations.Load() != 1 {
			t.Errorf("created %d times", creations.Load())
		}
	})
}
