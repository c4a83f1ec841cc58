package images

import (
	"testing"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// FuzzArchivedName checks that an imported image has just the name that a pod which asks for it is given.
func FuzzArchivedName(f *testing.F) {
	for _, seed := range []string{"v2", "team/app:1", "localhost:5000/a", ""} {
		f.Add(seed, "Web.tar.gz")
	}
	f.Fuzz(func(t *testing.T, ref, fileName string) {
		index := ocispec.Index{Manifests: []ocispec.Descriptor{{Annotations: map[string]string{ocispec.AnnotationRefName: ref}}}}
		records, _ := nameArchived(index, fileName, platforms.All)
		for _, record := range records {
			if asked, err := reference.ParseDockerRef(record.Name); err != nil || asked.String() != record.Name {
				t.Errorf("%q in %q is named %q, which reads as %v, %v", ref, fileName, record.Name, asked, err)
			}
		}
	})
}
