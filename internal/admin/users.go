package admin

import (
	"net/http"

	"github.com/ebbstream/ebb/internal/auth"
)

func userRoutes() []route {
	return []route{
		handle("GET /v1/users", (*backend).listUsers),
		handle("PUT /v1/users/{name}", (*backend).setUser),
		handle("DELETE /v1/users/{name}", (*backend).deleteUser),
	}
}

// User is someone who can log in to the Kafka port.
type User struct {
	Name string    `json:"name"`
	Role auth.Role `json:"role"`
}

// UserList answers GET /v1/users.
type UserList struct {
	Users []User `json:"users"`
}

// UserChange is the body of PUT /v1/users/{name}. What it leaves out stays as it
// is. A new user needs a password, and is a client by default.
type UserChange struct {
	Password *string   `json:"password,omitempty"`
	Role     auth.Role `json:"role,omitempty"`
}

// ChangedUser answers PUT /v1/users/{name}.
type ChangedUser struct {
	User
	Created bool `json:"created"`
}

func (b *backend) listUsers(r *http.Request, _ none) (UserList, error) {
	list, err := b.ControlPlane.Users.List(r.Context(), 0)
	users := make([]User, len(list.Users))
	for i, user := range list.Users {
		users[i] = User{user.Name, user.Role}
	}
	return UserList{users}, err
}

func (b *backend) setUser(r *http.Request, in UserChange) (ChangedUser, error) {
	if in == (UserChange{}) {
		return ChangedUser{}, refuse(http.StatusBadRequest, `nothing to set: give "password", "role" or both`)
	}
	change := auth.UserChange{Name: r.PathValue("name"), Role: in.Role}
	if in.Password != nil {
		verifier, err := auth.NewVerifier(*in.Password)
		if err != nil {
			return ChangedUser{}, err
		}
		change.Verifier = &verifier
	}
	role, created, err := b.ControlPlane.Users.Set(r.Context(), change)
	if err != nil {
		return ChangedUser{}, err
	}
	b.logger.Info("user set", "user", change.Name, "role", role, "created", created, "new_password", in.Password != nil, "remote", r.RemoteAddr)
	return ChangedUser{User{change.Name, role}, created}, nil
}

func (b *backend) deleteUser(r *http.Request, _ none) (none, error) {
	name := r.PathValue("name")
	if err := b.ControlPlane.Users.Delete(r.Context(), name); err != nil {
		return none{}, err
	}
	b.logger.Info("user deleted", "user", name, "remote", r.RemoteAddr)
	return none{}, nil
}
