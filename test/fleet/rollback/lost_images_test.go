//go:build privileged && fleet

package rollback

import (
	"fmt"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/internal/image"
	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/internal/publish"
	"github.com/minilet/minilet/test/testhost"
)

// A node that was restored from a backup has its release, and none of the images.
func TestLostImageComesBackFromTheReleasesArchive(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const stick, nightly = "/var/lib/stick", "shop.test/nightly:1"
		repo, key := publish.NewRepository(t, testhost.Registry(t, "", "").Host, "site"), publish.NewKey(t)
		release := releaseOf("1", `{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {schedule: "@daily", suspend: true,
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: "`+nightly+`"}]}}}}}}`)
		archive := t.TempDir() + "/nightly.tar"
		must(t, image.Write(archive, nightly))
		release.Files["nightly.tar"] = n.ReadFile(archive)
		repo.CopyToLayout(repo.Publish(key, "stable", release), stick, "stable")
		follow(n, stick+":stable", key)
		n.AwaitRelease("Healthy", "1", "")

		const list = "name~=nightly"
		brought := n.Ctr("images", "list", "--quiet", list)
		if !strings.Contains(brought, "shop.test/nightly") {
			t.Fatalf("the release has brought the images %q", brought)
		}
		n.StopAgent()
		n.Ctr(append([]string{"images", "remove"}, strings.Fields(brought)...)...)
		n.StartAgent()
		n.Eventually(func() error {
			if now := n.Ctr("images", "list", "--quiet", list); now != brought {
				return fmt.Errorf("the release had brought %q, and the node has %q", brought, now)
			}
			return nil
		})
	})
}
