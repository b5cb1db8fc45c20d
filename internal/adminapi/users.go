package adminapi

// User is someone who can log in to the Kafka port.
type User struct {
	Name string `json:"name"`
	Role string `json:"role"` // restricted, client or admin
	// External says that a certificate or a token with this name has the role too.
	External bool `json:"external,omitempty"`
}

// UserList answers GET /v1/users.
type UserList struct {
	Users []User `json:"users"`
}

// UserChange is the body of PUT /v1/users/{name}. What it leaves out stays as it
// is. A new user needs a password unless it is external, and is a client by default.
type UserChange struct {
	Password *string `json:"password,omitempty"`
	Role     string  `json:"role,omitempty"` // restricted, client or admin
	External *bool   `json:"external,omitempty"`
}

// ChangedUser answers PUT /v1/users/{name}.
type ChangedUser struct {
	User
	Created bool `json:"created"`
}
