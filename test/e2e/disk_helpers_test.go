//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/ebbstream/ebb/internal/testenv"
	"github.com/ebbstream/ebb/test/harness"
)

// smallDisk is a tmpfs that holds an embedded stack. It is mounted in a namespace
// of its own, which needs no privilege and goes with its last process.
type smallDisk struct {
	*harness.Stack
	enter   []string // runs a command in the namespace
	outside string   // the disk, as the test can reach it
}

func newSmallDisk(t *testing.T) *smallDisk {
	t.Helper()
	s := harness.EmbeddedStack(t)
	mountPoint := filepath.Dir(s.DataDir)
	create, join := []string{"--mount"}, []string{"--mount"}
	if os.Geteuid() != 0 {
		create, join = append(create, "--map-root-user"), append(join, "--user", "--preserve-credentials")
	}
	create = append(create, "sh", "-c", `mount -t tmpfs -o size=24m tmpfs "$0" && exec "$@"`, mountPoint)
	// Containers and some distributions forbid this, so it is no failure even in CI.
	if output, err := exec.Command("unshare", slices.Concat(create, []string{"nsenter", "--version"})...).CombinedOutput(); err != nil {
		missing := fmt.Sprintf("%s needs unshare, nsenter and leave to mount a tmpfs in a namespace: %v: %s", t.Name(), err, output)
		fmt.Fprintln(os.Stderr, "*** SKIPPED:", missing)
		t.Skip(missing)
	}

	holder := harness.Command{Program: "unshare", Args: append(create, "sh", "-c", "echo mounted && exec sleep infinity")}.Start(t)
	testenv.Eventually(t, "the disk to be mounted", func() bool { return strings.Contains(holder.Stdout.String(), "mounted") })
	pid := strconv.Itoa(holder.Cmd.Process.Pid)
	return &smallDisk{
		Stack:   s,
		enter:   slices.Concat([]string{"nsenter", "--target", pid}, join),
		outside: filepath.Join("/proc", pid, "root", mountPoint),
	}
}

func (d *smallDisk) wrapper() []string { return slices.Concat(d.enter, []string{harness.Binary(d.T)}) }

func (d *smallDisk) start() *harness.Broker {
	d.T.Helper()
	return startUnder(d.Stack, d.wrapper())
}

func (d *smallDisk) run(args ...string) {
	d.T.Helper()
	harness.Command{Program: d.enter[0], Args: slices.Concat(d.enter[1:], args)}.Succeeds(d.T)
}

// fill takes the last block, as another program might.
func (d *smallDisk) fill() (undo func()) {
	d.T.Helper()
	path := filepath.Join(d.outside, "filler")
	file, err := os.Create(path)
	harness.Must(d.T, err)
	defer file.Close()
	for block := make([]byte, 64<<10); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		d.T.Fatal(err)
	}
	return func() { harness.Must(d.T, os.Remove(path)) }
}

// protect makes the data directory read-only. Files that are open stay writable:
// the kernel has no way to take that back, short of a fault in the device.
func (d *smallDisk) protect() (undo func()) {
	d.T.Helper()
	d.run("mount", "--bind", "-o", "ro", d.DataDir, d.DataDir)
	return func() { d.run("umount", "--lazy", d.DataDir) }
}
