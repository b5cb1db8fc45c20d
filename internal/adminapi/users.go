package adminapi

// User is someone who can log in to the Kafka port.
type User struct {
	Name string `json:"name"`
	Role string `json:"role"` // client or admin
}

// UserList answers GET /v1/users.
type UserList struct {
	Users []User `json:"users"`
}

// UserChange is the body of PUT /v1/users/{name}. What it leaves out stays as it
// is. A new user needs a password, and is a client by default.
type UserChange struct {
	Password *string `json:"password,omitempty"`
	Role     string  `json:"role,omitempty"` // client or admin
}

// ChangedUser answers PUT /v1/users/{name}.
type ChangedUser struct {
	User
	Created bool `json:"created"`
}
