package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

type groupCmd struct {
	List     groupListCmd     `cmd:"" help:"List groups with their lag."`
	Describe groupDescribeCmd `cmd:"" help:"Show a group's members, and its offset and lag in each partition."`
	Reset    groupResetCmd    `cmd:"" help:"Move the offsets of a group that has no members."`
	Delete   groupDeleteCmd   `cmd:"" help:"Delete groups that have no members, with their offsets."`

	jsonFlag
	clientFlags
}

// groupError adds a message to the error, if any, that a broker gave for a group.
func (c *client) groupError(group string, code error) error {
	switch {
	case errors.Is(code, kerr.GroupIDNotFound):
		return brokerError{code, fmt.Sprintf("group %q does not exist\nTo see those that do: %s", group, c.suggest("group", "list"))}
	case errors.Is(code, kerr.NonEmptyGroup):
		return brokerError{code, fmt.Sprintf("group %q has members: stop its consumers first\nTo see them: %s", group, c.suggest("group", "describe", group))}
	case errors.Is(code, kerr.InvalidGroupID):
		return brokerError{code, fmt.Sprintf("%q is not a group name: use up to 1024 bytes of UTF-8", group)}
	}
	return code
}

type groupDeleteCmd struct {
	Groups   []string `arg:"" name:"group" help:"Groups to delete."`
	IfExists bool     `help:"Succeed if a group does not exist."`
}

// Run deletes each group that it can.
func (cmd *groupDeleteCmd) Run(ctx context.Context, con *console, parent *groupCmd) error {
	confirm := func(group, result, detail string) error {
		if parent.JSON {
			return writeJSON(con.out, map[string]string{"name": group, "result": result})
		}
		return con.printf("Group %q %s%s.", group, result, detail)
	}
	return parent.do(ctx, con, func(ctx context.Context, c *client) error {
		var failed error
		for _, group := range cmd.Groups {
			_, err := c.admin.DeleteGroup(ctx, group)
			switch {
			case err == nil:
				err = confirm(group, "deleted", "")
			case cmd.IfExists && errors.Is(err, kerr.GroupIDNotFound):
				err = confirm(group, "absent", " already")
			default:
				err = wrapOperation("delete group", group, c.groupError(group, err))
			}
			failed = errors.Join(failed, err)
		}
		return failed
	})
}
