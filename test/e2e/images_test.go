//go:build privileged

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

func TestImagePoliciesAndAHungPullThatHoldsUpNobody(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		silent, err := net.Listen("tcp", "127.0.0.1:0") // the kernel accepts, and nobody answers
		must(t, err)
		defer silent.Close()
		registry := testhost.Registry(t, "", "")
		podWith := func(name, image, policy string) *node.Pod {
			return n.ApplyPod(name, fmt.Sprintf(`containers: [{name: main, image: %q, imagePullPolicy: %s, args: [wait]}]`, image, policy))
		}

		hung := podWith("hung", silent.Addr().String()+"/app:1", "IfNotPresent")
		hung.AwaitEvent("Pulling", "app:1")
		never := podWith("never", registry.Host+"/testapp:1", "Never")
		never.Await(node.Waiting("main", "ErrImageNeverPull"))
		missing := podWith("missing", registry.Host+"/missing:1", "IfNotPresent")
		missing.Await(node.Waiting("main", "ErrImagePull"))
		pulled := podWith("pulled", registry.Host+"/testapp:1", "IfNotPresent")
		pulled.AwaitEvent("Pulled", "Successfully pulled")
		pulled.Await(node.Ready)
		never.Await(node.Ready)
		missing.Await(node.Waiting("main", "ImagePullBackOff"))

		registry.Stop(t)
		offline := podWith("offline", registry.Host+"/testapp:1", "Always")
		offline.AwaitEvent("UsingLocalImage", "testapp:1")
		offline.Await(node.Ready)
		hung.Remove()
		hung.AwaitGone()
	})
}

func TestArchiveThatAppearsStartsThePodThatWaitsForIt(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		startWithoutImages(t, n)
		pod := n.ApplyPod("web", `containers: [{name: main, imagePullPolicy: Never, args: [wait]}]`)
		pod.Await(node.Waiting("main", "ErrImageNeverPull"))
		n.AddImage(testhost.ImageArchive(t))
		n.AwaitEvent(node.Name, "Imported", testhost.Image)
		pod.Await(node.Ready)
	}, node.Stopped)
}

func TestPullShowsItsProgress(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		startWithoutImages(t, n)
		goOn := make(chan struct{})
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: testhost.Registry(t, "", "").Host})
		proxy.ModifyResponse = func(layer *http.Response) error {
			if layer.ContentLength > 1<<20 {
				select {
				case <-goOn:
				case <-t.Context().Done():
				}
			}
			return nil
		}
		slow := httptest.NewServer(proxy)
		t.Cleanup(slow.Close)

		pod := n.ApplyPod("web", fmt.Sprintf(`containers: [{name: main, image: "%s/testapp:1", args: [wait]}]`, slow.Listener.Addr()))
		pod.Await(node.Condition{What: "showing its pull's figures", Holds: func(pod *v1.Pod) bool {
			waiting := node.Status(pod, "main").State.Waiting
			return waiting != nil && regexp.MustCompile(`: \d+\.\d of [1-9]\d*\.\d MiB`).MatchString(waiting.Message)
		}})
		close(goOn)
		pod.Await(node.Ready)
	}, node.Stopped)
}

func startWithoutImages(t *testing.T, n *node.Node) {
	must(t, os.Remove(filepath.Join(n.ImageDir, filepath.Base(testhost.ImageArchive(t)))))
	n.StartAgent()
}
