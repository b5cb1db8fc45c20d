package admin

import (
	"net/http"

	"github.com/ebbstream/ebb/internal/adminapi"
	"github.com/ebbstream/ebb/internal/auth"
)

func userRoutes() []route {
	return []route{
		handle("GET /v1/users", (*backend).listUsers),
		handle("PUT /v1/users/{name}", (*backend).setUser),
		handle("DELETE /v1/users/{name}", (*backend).deleteUser),
	}
}

func userOf(u auth.User) adminapi.User {
	return adminapi.User{Name: u.Name, Role: string(u.Role), External: u.External}
}

func (b *backend) listUsers(r *http.Request, _ adminapi.Empty) (adminapi.UserList, error) {
	list, err := b.Access.Refresh(r.Context())
	users := make([]adminapi.User, len(list.Users))
	for i, user := range list.Users {
		users[i] = userOf(user)
	}
	return adminapi.UserList{Users: users}, err
}

func (b *backend) setUser(r *http.Request, in adminapi.UserChange) (adminapi.ChangedUser, error) {
	if in == (adminapi.UserChange{}) {
		return adminapi.ChangedUser{}, statusErrorf(http.StatusBadRequest, `nothing to set: give "password", "role" or "external"`)
	}
	change := auth.UserChange{Name: r.PathValue("name"), Role: auth.Role(in.Role), External: in.External}
	if in.Password != nil {
		verifier, err := auth.NewVerifier(*in.Password)
		if err != nil {
			return adminapi.ChangedUser{}, err
		}
		change.Verifier = &verifier
	}
	user, created, err := b.ControlPlane.Access.Set(r.Context(), change)
	if err != nil {
		return adminapi.ChangedUser{}, err
	}
	b.logger.Info("user set", "user", change.Name, "role", user.Role, "external", user.External, "created", created, "new_password", in.Password != nil, "remote", r.RemoteAddr)
	return adminapi.ChangedUser{User: userOf(user), Created: created}, nil
}

func (b *backend) deleteUser(r *http.Request, _ adminapi.Empty) (adminapi.Empty, error) {
	name := r.PathValue("name")
	if err := b.ControlPlane.Access.Delete(r.Context(), name); err != nil {
		return adminapi.Empty{}, err
	}
	b.logger.Info("user deleted", "user", name, "remote", r.RemoteAddr)
	return adminapi.Empty{}, nil
}
