//go:build privileged

package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/testhost"
)

const (
	// The kernel enforces both. Processor time, unlike the clock's, does not depend on what else runs.
	memoryCapMiB  = 384
	cpuCapSeconds = 5

	podStart  = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n"
	mapStart  = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
	almostAll = 16<<20 - 1000 // of a manifest's size
)

func repeatTo(size int, text string) string { return strings.Repeat(text, size/len(text)) }

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func aliasBomb() string {
	text := "a0: &a0 [x, x]\n"
	for i := range 40 {
		text += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	return text
}

func asking(memory string) string {
	return podStart + `  containers: [{name: a, image: a, resources: {limits: {memory: "` + memory + `"}}}]`
}

func onMedium(medium string) string {
	return podStart + "  containers: [{name: a, image: a}]\n  volumes: [{name: a, emptyDir: {medium: " + medium + "}}]"
}

// longestLists has all the lists that are checked against each other, each as long as it may be.
func longestLists() string {
	empty := "[" + strings.Repeat("{},", 10_000) + "]"
	return fmt.Sprintf("{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: a}, spec: {volumeClaimTemplates: [%s], "+
		"template: {spec: {initContainers: %s, containers: %[2]s, volumes: %[2]s}}}}", numbered(10_000, "{metadata: {name: c%d}},"), empty)
}

func longestQuota() string {
	return fmt.Sprintf("{apiVersion: v1, kind: ResourceQuota, metadata: {name: a}, spec: {hard: {%s}, scopes: [%s NotBestEffort]}}",
		numbered(30_000, "a/b%d: 1,"), strings.Repeat("BestEffort,", 9_999))
}

func TestManifestsPastALimitAreRefusedCheaply(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ content, want string }{
		"size":            {repeatTo(17<<20, "# text\n"), "16 MiB"},
		"values in YAML":  {"a: [" + repeatTo(almostAll, "x,") + "]", "500000 commas"},
		"keys in YAML":    {"a: {" + repeatTo(almostAll, "x,") + "}", "500000 commas"},
		"lines in YAML":   {repeatTo(almostAll, "-\n"), "500000 commas"},
		"values in JSON":  {`{"a": [` + repeatTo(almostAll, "1,") + "1]}", "500000 commas"},
		"documents":       {repeatTo(almostAll, "---\n"), "500000 commas"},
		"largest tree":    {"a: {" + strings.Repeat("x,", 499_990) + "}", "250000 values"},
		"aliases":         {aliasBomb(), "250000 values"},
		"aliased text":    {"a: &a " + repeatTo(1<<20, "x") + "\nb: [" + strings.Repeat("*a,", 10000) + "]", "32 MiB"},
		"nesting":         {strings.Repeat("[", 100) + strings.Repeat("]", 100), "64 levels"},
		"endless nesting": {strings.Repeat(`{"a":`, 200_000), "depth"},
		"data":            {mapStart + "data: {a: " + repeatTo(2<<20, "x") + "}", "the limit is 1048576"},
		"problems":        {podStart + numbered(100000, "  unknown%d: 1\n"), "unknown0"},
		"items":           {podStart + "  initContainers: [" + strings.Repeat("{},", 240_000) + "]", "the limit is 10000"},
		"longest lists":   {longestLists(), "required"},
		"quota scopes":    {longestQuota(), "cannot be combined"},
		"twins":           {strings.Repeat("---\n{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a}}\n", 25_000) + "---\nkind: Pod", "apiVersion: required"},
		"replicas":        {"{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: 2000000000}}", "more than 1000 pods"},
		"long key":        {podStart + "  ? " + repeatTo(almostAll, "x") + "\n  : 1", "unknown field"},
		"long quantity":   {asking(repeatTo(almostAll, "9")), "quantity"},
		"huge exponent":   {asking("1e999999999"), "quantity"},
		"tiny exponent":   {asking("1e-999999999"), "quantity"},
		"page size":       {onMedium("HugePages-1e-999999999"), "medium"},
	} {
		t.Run(name, func(t *testing.T) { expectRefusal(t, test.want, "check", fileWith(t, test.content)) })
	}
}

func TestSettingsPastALimitAreRefusedCheaply(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ content, want string }{
		"size":          {repeatTo(2<<20, "# text\n"), "1 MiB"},
		"values":        {"max-pods: [" + repeatTo(1<<20-100, "x,") + "]", "max-pods"},
		"aliases":       {aliasBomb(), "unknown key"},
		"problems":      {numbered(50000, "unknown%d: 1\n"), "unknown key"},
		"long key":      {"? " + repeatTo(1<<20-100, "x") + "\n: 1", "unknown key"},
		"tiny exponent": {"system-reserved: {memory: 1e-999999999}", "quantity"},
	} {
		t.Run(name, func(t *testing.T) {
			expectRefusal(t, test.want, "check", "--config", fileWith(t, test.content), t.TempDir())
		})
	}
}

func TestHugeFileIsNotRead(t *testing.T) {
	t.Parallel()
	path := fileWith(t, "")
	must(t, os.Truncate(path, 64<<30)) // a hole, which takes no room
	expectRefusal(t, "16 MiB", "check", path)
	expectRefusal(t, "1 MiB", "check", "--config", path, t.TempDir())
}

func TestCrowdedDirectoryIsRefusedCheaply(t *testing.T) {
	t.Parallel()
	file := fileWith(t, "")
	for i := range 50001 {
		must(t, os.Symlink("a.yaml", fmt.Sprint(file, i)))
	}
	expectRefusal(t, "50000", "check", filepath.Dir(file))
}

func fileWith(t *testing.T, content string) string {
	t.Helper()
	testhost.Require(t)
	path := filepath.Join(t.TempDir(), "a.yaml")
	must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// tempDirName matches the folder of t.TempDir. It has the test's name and random digits, which may spell what is wanted.
var tempDirName = regexp.MustCompile(`/Test[^/]*/`)

func expectRefusal(t *testing.T, want string, args ...string) {
	t.Helper()
	caps := []string{fmt.Sprint("--data=", memoryCapMiB<<20), fmt.Sprint("--cpu=", cpuCapSeconds), testhost.Minilet(t)}
	output, err := exec.Command("prlimit", append(caps, args...)...).CombinedOutput()
	exit, _ := errors.AsType[*exec.ExitError](err)
	if exit == nil || exit.ExitCode() != 1 || !strings.Contains(tempDirName.ReplaceAllString(string(output), "/"), want) {
		t.Errorf("minilet %s within %d MiB and %d s: %v, want a refusal with %q:\n%.400s", args[0], memoryCapMiB, cpuCapSeconds, err, want, output)
	}
}
