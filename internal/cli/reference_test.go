package cli

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/ebbstream/ebb/internal/settings"
)

var update = flag.Bool("update", false, "rewrite the manual's generated tables")

func TestTheManualListsEachFlagSettingAndCommand(t *testing.T) {
	const path = "../../docs/configuration.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	_, serve, err := parse(t, "serve")
	if err != nil {
		t.Fatal(err)
	}

	want := string(page)
	for name, table := range map[string]string{
		"flags": flagTable(serve.Selected()), "settings": settingTable(), "commands": commandTable(serve.Model.Node),
	} {
		parts := regexp.MustCompile(`(?s)^(.*<!-- ` + name + `:.*?-->\n).*?(<!-- end -->.*)$`).FindStringSubmatch(want)
		if parts == nil {
			t.Fatalf("%s has no place for the %s", path, name)
		}
		want = parts[1] + table + parts[2]
	}
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if want != string(page) {
		t.Errorf("%s is out of date: run go test ./internal/cli -update", path)
	}
}

func row(cells ...string) string {
	return "| " + strings.Join(cells, " | ") + " |\n"
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

func flagTable(command *kong.Node) string {
	var table strings.Builder
	table.WriteString("| flag | default | meaning |\n|---|---|---|\n")
	for _, f := range command.Flags {
		table.WriteString(row(code("--"+f.Name), code(f.Default), f.Help))
	}
	return table.String()
}

func settingTable() string {
	var table strings.Builder
	table.WriteString("| key | default | meaning |\n|---|---|---|\n")
	for _, entry := range (settings.Layers{}).DescribeTopic() {
		if !strings.Contains(entry.Doc, "no effect") {
			table.WriteString(row(code(entry.Key), code(entry.Value), entry.Doc))
		}
	}
	return table.String()
}

func commandTable(root *kong.Node) string {
	var table strings.Builder
	table.WriteString("| command | does |\n|---|---|\n")
	for _, command := range root.Leaves(true) {
		if command.Name != "serve" {
			table.WriteString(row(fmt.Sprintf("`ebb %s`", command.Path()), command.Help))
		}
	}
	return table.String()
}
