package directory

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/agent/internal/kinds/kindstest"
)

func TestLimitsOnGrowth(t *testing.T) {
	laughs := "a0: &a0 [x, x]\n"
	for i := 1; i < 30; i++ {
		laughs += fmt.Sprintf("a%d: &a%d [*a%d, *a%[3]d, *a%[3]d]\n", i, i, i-1)
	}
	for content, want := range map[string]string{
		laughs:       "counting what aliases expand to",
		"a: &a [*a]": "levels deep",
		"a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 33) + "]": "counting what aliases expand to",
		strings.Repeat(`{"a":`, 100) + "1" + strings.Repeat("}", 100):                      "levels deep",
		webPod + "    args: [" + strings.Repeat("1,", 1000) + "]":                          "only the first 50 problems",
	} {
		if got := errorsOf(content, Options{}); !strings.Contains(got, want) {
			t.Errorf("%.40s: got %.200q, want %q", content, got, want)
		}
	}
	if _, err := readLimited(bytes.NewReader(make([]byte, maxFileBytes+1))); err == nil {
		t.Error("an oversized file was read")
	}
	warnings := read("a.yaml", []byte(webPod+strings.Repeat("    name: app\n", 100)), Options{}).Warnings
	if len(warnings) != maxProblems+1 || !strings.Contains(warnings[maxProblems].Cause, "only the first 50") {
		t.Errorf("got the warnings %v", warnings)
	}
}

func TestFileMayHaveSixteenMiB(t *testing.T) {
	var chart strings.Builder
	for i := range 16 {
		fmt.Fprintf(&chart, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: part-%d}, data: {a: %s}}\n", i, strings.Repeat("x", 1<<20-100))
	}
	content, err := readLimited(strings.NewReader(chart.String() + strings.Repeat("#", 16<<20-chart.Len())))
	if file := read("a.yaml", content, Options{}); err != nil || len(file.Objects) != 16 {
		t.Errorf("got %d objects: %v, %v", len(file.Objects), err, file.Errors)
	}
}

func TestEachLimitTakesItsFigureAndRefusesOneMore(t *testing.T) {
	named := func(kind, spec string) string {
		return strings.Replace(kindstest.ObjectWith(kind, spec), "name: x", "name: <x>", 1)
	}
	const restarts = "restartPolicy: Never, restartPolicyRules: "
	for _, test := range []struct {
		content string // what stands between < and > is repeated
		limit   int
		want    string
	}{
		{kindstest.PodWith("", "args: [<a,>]"), 10_000, "args: has 10001 items, and the limit is 10000"},
		{kindstest.PodWith("dnsConfig: {nameservers: [<192.0.2.1,>]}", ""), 3, "nameservers: has 4 items"},
		{kindstest.PodWith("dnsConfig: {searches: [<a,>]}", ""), 32, "searches: has 33 items"},
		{kindstest.PodWith("dnsConfig: {searches: ["+strings.Repeat(strings.Repeat("a", 99)+",", 20)+"<a>]}", ""), 48, "at most 2048 characters"},
		{kindstest.PodWith("hostnameOverride: <a>", ""), 64, "at most 64 characters"},
		{kindstest.PodWith("", restarts+"[<{action: Restart, exitCodes: {operator: In}},>]"), 20, "restartPolicyRules: has 21 items"},
		{kindstest.PodWith("", restarts+"[{action: Restart, exitCodes: {operator: In, values: [<1,>]}}]"), 255, "values: has 256 items"},
		{kindstest.PodWith("overhead: {cpu: '<0>'}", ""), 63, "at most 63 characters"},
		{"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: <x>}}", 1 << 20, "holds 1048577 bytes"},
		{"{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: <x>}}", 1 << 20, "holds 1048577 bytes"},
		{named("StatefulSet", "LASTING"), 52, "at most 52 characters"},
		{named("CronJob", "schedule: '@daily', jobTemplate: {spec: {ENDING}}"), 52, "at most 52 characters"},
		{named("Job", "ENDING"), 63, "at most 63 characters"},
	} {
		before, rest, _ := strings.Cut(test.content, "<")
		piece, after, _ := strings.Cut(rest, ">")
		if got := errorsOf(before+strings.Repeat(piece, test.limit)+after, Options{}); got != "" {
			t.Errorf("%.200s, %d times: %s", test.content, test.limit, got)
		}
		if got := errorsOf(before+strings.Repeat(piece, test.limit+1)+after, Options{}); !strings.Contains(got, test.want) {
			t.Errorf("%.200s, %d times: got %q, want %q", test.content, test.limit+1, got, test.want)
		}
	}
}

func TestWriterThatHasFallenSilentIsNotWaitedFor(t *testing.T) {
	f := newFixture(t)
	file, err := os.Create(filepath.Join(f.root, "a.yaml"))
	f.must(err)
	defer file.Close()
	_, err = file.WriteString(webPod)
	f.must(err)
	if _, err := readTrusted(file.Name()); !errors.Is(err, errBeingWritten) {
		t.Errorf("just after a write: %v", err)
	}
	f.must(os.Chtimes(file.Name(), time.Time{}, time.Now().Add(-writerPatience)))
	if content, err := readTrusted(file.Name()); err != nil || string(content) != webPod {
		t.Errorf("long after it: %q, %v", content, err)
	}
}
