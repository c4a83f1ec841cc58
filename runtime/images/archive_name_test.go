package images

import (
	"strings"
	"testing"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

func TestArchivedImagesAreNamedAsPodsNameThem(t *testing.T) {
	entry := func(id digest.Digest, ref, platform string) ocispec.Descriptor {
		manifest := ocispec.Descriptor{Digest: id, Annotations: map[string]string{ocispec.AnnotationRefName: ref}}
		if platform != "" {
			manifest.Platform = new(platforms.MustParse(platform))
		}
		return manifest
	}
	for want, manifests := range map[string][]ocispec.Descriptor{
		"docker.io/team/app:1=a":         {entry("a", "team/app:1", ""), entry("b", "", "")},
		"docker.io/library/web:v2=a":     {entry("a", "v2", "")},
		"docker.io/library/web:latest=a": {entry("a", "", "")},
		"s.test/app:1=b":                 {entry("a", "s.test/app:1", "linux/386"), entry("b", "s.test/app:1", "linux/amd64")},
		"no image for":                   {entry("a", "app:1", "linux/s390x")},
		"no names":                       {entry("a", "", ""), entry("b", "", "")},
		"invalid image name":             {entry("a", "App:1", "")},
	} {
		records, err := nameArchived(ocispec.Index{Manifests: manifests}, "Web.tar.gz", platforms.Only(platforms.MustParse("linux/amd64")))
		var got []string
		for _, record := range records {
			got = append(got, record.Name+"="+record.Target.Digest.String())
		}
		if strings.Join(got, " ") != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v, %v; want %s", got, err, want)
		}
	}
}
