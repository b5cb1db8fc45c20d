package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

func TestFlagsThatAllowDataLossHaveNoVariable(t *testing.T) {
	parser, err := newParser(new(commands), "")
	if err != nil {
		t.Fatal(err)
	}
	selection := []string{"all", "partition", "key", "key-base64", "from", "until"} // any one is enough
	for command, names := range map[string][]string{
		"check": {"delete-unknown"}, "restore": {"discard-intact"}, "jobs run": {"force"}, "topic trim": {"before"},
		"config set": {"cluster"}, "delayed cancel": selection, "delayed reschedule": selection,
	} {
		node := parser.Model.Node
		for word := range strings.FieldsSeq(command) {
			node = node.Children[slices.IndexFunc(node.Children, func(child *kong.Node) bool { return child.Name == word })]
		}
		for _, name := range names {
			flag := node.Flags[slices.IndexFunc(node.Flags, func(flag *kong.Flag) bool { return flag.Name == name })]
			if slices.ContainsFunc(flag.Envs, func(variable string) bool { return variable != "-" }) {
				t.Errorf("%v can stand for ebb %s --%s", flag.Envs, command, name)
			}
		}
	}
}
