package probes

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

const serverVariable = "PROBES_SERVE"

func TestMain(m *testing.M) {
	if os.Getenv(serverVariable) == "" {
		// Go reads these once in a process.
		proxy := httptest.NewServer(http.NotFoundHandler())
		defer proxy.Close()
		os.Setenv("HTTP_PROXY", proxy.URL)
		os.Setenv("HTTPS_PROXY", proxy.URL)
		m.Run()
		return
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err == nil {
		err = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }))
	}
	panic(err)
}

// probeElsewhere returns a probe of a server in another process, whose CPU time is not counted.
func probeElsewhere(b *testing.B) *v1.Probe {
	listener := listen(b)
	file, err := listener.(*net.TCPListener).File()
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	server := exec.Command(os.Args[0])
	server.Env, server.ExtraFiles = append(os.Environ(), serverVariable+"=1"), []*os.File{file}
	if err := server.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	probe := every(1, 1, 1)
	probe.HTTPGet = &v1.HTTPGetAction{Port: portOf(listener), Path: "/healthz"}
	listener.Close() // Or this process would be woken for each connection too.
	return &probe
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func BenchmarkHTTPProbe(b *testing.B) {
	check := newCheck(probeElsewhere(b), loopback)
	b.ReportAllocs()
	before := cpuTime(b)
	for b.Loop() {
		if outcome, err := attempt(b.Context(), check, 10); err != nil || outcome != (result{}) {
			b.Fatal(outcome, err)
		}
	}
	b.ReportMetric(float64((cpuTime(b)-before).Microseconds())/float64(b.N), "cpu-µs/op")
}

// BenchmarkFullNode watches 110 pods, each probed every second. One operation is a second.
func BenchmarkFullNode(b *testing.B) {
	const pods = 110
	probe := probeElsewhere(b)
	ctx, stop := context.WithCancel(b.Context())
	var watches sync.WaitGroup
	for i := range pods {
		target := Target{IP: loopback.IP, StartedAt: time.Now().Add(-time.Second * time.Duration(i) / pods)}
		watches.Go(func() { Watch(ctx, probe, target, Passing, func(r Report) { b.Error(r) }) })
	}
	time.Sleep(time.Second + beat)
	before := cpuTime(b)
	for b.Loop() {
		time.Sleep(time.Second)
	}
	b.ReportMetric(100*float64(cpuTime(b)-before)/float64(b.Elapsed()), "%core")
	stop()
	watches.Wait()
}
