//go:build privileged

package images

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/minilet/minilet/runtime/rpc"
	"github.com/minilet/minilet/test/testhost"
)

// An imageRig is a Store on a containerd of its own.
type imageRig struct {
	*Store
	t      *testing.T
	daemon *testhost.Daemon
}

func newImageRig(t *testing.T) *imageRig {
	t.Parallel()
	rig := &imageRig{t: t, daemon: testhost.Containerd(t)}
	client, err := rpc.Connect(rig.daemon.Address, rpc.DefaultTimeout)
	rig.must(err)
	dir := t.TempDir()
	rig.Store = New(client, Config{
		Snapshotter: "overlayfs", StateDir: dir + "/state", HostsDir: dir + "/certs.d", DockerConfig: dir + "/config.json",
		Log: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(func() {
		rig.Close()
		rig.must(client.Close())
	})
	return rig
}

func (rig *imageRig) restart() {
	rig.Close()
	rig.Store = New(rig.client, rig.cfg)
}

func (rig *imageRig) must(err error) {
	rig.t.Helper()
	if err != nil {
		rig.t.Fatal(err)
	}
}

func (rig *imageRig) await(what string, done func() bool) {
	rig.t.Helper()
	for deadline := time.Now().Add(testhost.Patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			rig.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (rig *imageRig) ctr(args ...string) string {
	return rig.daemon.Ctr(rig.t, rpc.Namespace, args...)
}

func (rig *imageRig) write(path string, data []byte) string {
	rig.t.Helper()
	rig.must(os.MkdirAll(filepath.Dir(path), 0o755))
	rig.must(os.WriteFile(path, data, 0o644))
	return path
}

// wantEdition checks that ref is the given edition of a tinyImage, and that it is unpacked.
func (rig *imageRig) wantEdition(ref, edition string) *Image {
	rig.t.Helper()
	image, err := rig.Get(rig.t.Context(), ref)
	rig.must(err)
	if !slices.Equal(image.Config.Cmd, []string{edition}) {
		rig.t.Fatalf("%s is edition %v, want %s", ref, image.Config.Cmd, edition)
	}
	_, err = rig.client.SnapshotService(rig.cfg.Snapshotter).Stat(rig.t.Context(), image.ChainID)
	rig.must(err)
	return image
}

// A tinyImage has one small layer. Its edition shows in that layer and as its command.
type tinyImage struct{ layer, config, manifest []byte }

func newTinyImage(edition string) tinyImage { return newPaddedImage(edition, 0) }

func newPaddedImage(edition string, padding int) tinyImage {
	layer := tarOf(map[string][]byte{"edition": []byte(edition), "padding": make([]byte, padding)})
	config, _ := json.Marshal(ocispec.Image{
		Platform: ocispec.Platform{OS: "linux", Architecture: goruntime.GOARCH},
		Config:   ocispec.ImageConfig{Cmd: []string{edition}},
		RootFS:   ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}},
	})
	manifest, _ := json.Marshal(ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: ocispec.MediaTypeImageManifest,
		Config:    describeBlob(ocispec.MediaTypeImageConfig, config),
		Layers:    []ocispec.Descriptor{describeBlob(ocispec.MediaTypeImageLayer, layer)},
	})
	return tinyImage{layer, config, manifest}
}

func describeBlob(mediaType string, blob []byte) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(blob), Size: int64(len(blob))}
}

func (image tinyImage) ociArchive(name string) []byte {
	target := describeBlob(ocispec.MediaTypeImageManifest, image.manifest)
	target.Annotations = map[string]string{images.AnnotationImageName: name}
	index, _ := json.Marshal(ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: []ocispec.Descriptor{target}})
	files := map[string][]byte{"oci-layout": []byte(`{"imageLayoutVersion":"1.0.0"}`), "index.json": index}
	for _, blob := range [][]byte{image.layer, image.config, image.manifest} {
		files["blobs/sha256/"+digest.FromBytes(blob).Encoded()] = blob
	}
	return tarOf(files)
}

func (image tinyImage) dockerArchive(name string) []byte {
	return tarOf(map[string][]byte{
		"0/layer.tar":   image.layer,
		"config.json":   image.config,
		"manifest.json": []byte(`[{"Config":"config.json","RepoTags":["` + name + `"],"Layers":["0/layer.tar"]}]`),
	})
}

func tarOf(files map[string][]byte) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) { // Writes to memory do not fail.
		_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name]))})
		_, _ = archive.Write(files[name])
	}
	_ = archive.Close()
	return out.Bytes()
}
