package agent

import "runtime/debug"

// version is set by the linker in a release build.
var version string

// Version is the release's name or, after a plain `go install`, what the toolchain knows of the checkout.
func Version() string {
	if version != "" {
		return version
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" && build.Main.Version != "(devel)" {
		return build.Main.Version
	}
	return "v0.0.0-devel"
}
