package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

type versionCmd struct {
	jsonFlag
}

// Run prints the version.
func (v *versionCmd) Run(con *console) error {
	if v.JSON {
		return writeJSON(con.out, currentBuild(con.release))
	}
	return con.printf("%s", currentBuild(con.release))
}

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// currentBuild falls back on the build info, in which the go command records the
// version that was installed, or the tag or commit of its checkout.
func currentBuild(release string) build {
	var version string
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
	}
	return build{cmp.Or(release, version, "(devel)"), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

func (b build) String() string { return fmt.Sprintf("ebb %s %s %s", b.Version, b.Go, b.Platform) }
