package cli

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/alecthomas/kong"
)

const dryRunVariable = envPrefix + "_DRY_RUN"

// onlyReads reports whether a command, with the flags that it was given, changes nothing.
// One that is not listed here is taken to change something.
func (c *commands) onlyReads(command *kong.Node) bool {
	switch command.Path() {
	case "topic list", "topic describe", "group list", "group describe", "transaction list", "transaction describe", "config get", "config prefixes",
		"delayed list", "delayed show", "user list", "acl list", "quota list", "undo list", "events", "jobs list", "status", "explain", "version":
		return true
	case "consume":
		return c.Consume.Group == "" // a member commits, and takes partitions from the others
	case "check":
		return !c.Check.DeleteUnknown
	}
	return false
}

// checkDryRun refuses a command that changes something if the environment asks for a dry
// run that the command would not make: it has no --dry-run, or the variable is misspelled.
func checkDryRun(command *kong.Context, env variables) error {
	hasFlag := slices.ContainsFunc(command.Flags(), func(f *kong.Flag) bool { return slices.Contains(f.Envs, dryRunVariable) })
	for _, name := range env.names() {
		switch {
		case slices.Contains([]string{"", "false", "0", "no"}, strings.ToLower(env[name])):
		case name == dryRunVariable && !hasFlag:
			return usagef("%s is set, and `%s` has no dry run\nNothing was changed: to run the command, unset the variable",
				name, command.Selected().FullPath())
		case name != dryRunVariable && levenshtein.ComputeDistance(strings.ToUpper(name), dryRunVariable) <= maxTypos:
			return usagef("%s is set, which looks like a misspelled %s\nNothing was changed: correct the variable, or unset it", name, dryRunVariable)
		}
	}
	return nil
}
