//go:build privileged

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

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
		must(t, os.Remove(filepath.Join(n.ImageDir, filepath.Base(testhost.ImageArchive(t)))))
		n.StartAgent()
		pod := n.ApplyPod("web", `containers: [{name: main, imagePullPolicy: Never, args: [wait]}]`)
		pod.Await(node.Waiting("main", "ErrImageNeverPull"))
		n.AddImage(testhost.ImageArchive(t))
		n.AwaitEvent(node.Name, "Imported", testhost.Image)
		pod.Await(node.Ready)
	}, node.Stopped)
}
