package testhost

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"strings"
	"syscall"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/bcrypt"
)

// RegistryServer is a real registry on loopback, over plain HTTP.
type RegistryServer struct {
	Host string // 127.0.0.1:PORT

	user, password string
	process        *Process
}

// Registry starts a registry that serves Image as HOST/testapp:1 until the test ends.
// With an empty user it is open to all.
func Registry(t testing.TB, user, password string) *RegistryServer {
	t.Helper()
	Require(t)
	dir := t.TempDir()
	r := &RegistryServer{Host: freeAddress(t), user: user, password: password}
	config := fmt.Sprintf("version: 0.1\nhttp: {addr: %q}\nstorage: {filesystem: {rootdirectory: %q}}\n", r.Host, dir+"/data")
	if user != "" {
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		must(t, err)
		must(t, os.WriteFile(dir+"/htpasswd", fmt.Appendf(nil, "%s:%s\n", user, hash), 0o600))
		config += fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}\n", dir+"/htpasswd")
	}
	must(t, os.WriteFile(dir+"/config.yml", []byte(config), 0o600))
	r.process = StartProcess(t, dir+"/log", "docker-registry", "serve", dir+"/config.yml")
	t.Cleanup(func() { r.Stop(t) })
	r.process.Await(t, listening("tcp", r.Host))
	r.Push(t, ImageArchive(t), "testapp", "1")
	return r
}

// Stop makes the registry unreachable.
func (r *RegistryServer) Stop(t testing.TB) {
	t.Helper()
	r.process.Stop(t, syscall.SIGKILL)
}

// Push serves the one image of an OCI archive as HOST/repository:tag.
func (r *RegistryServer) Push(t testing.TB, archive, repository, tag string) {
	t.Helper()
	base := "http://" + r.Host + "/v2/" + repository
	files := readTar(t, archive)
	for name, content := range files {
		if strings.HasPrefix(name, "blobs/sha256/") {
			upload := r.send(t, http.MethodPost, base+"/blobs/uploads/", "", nil).Get("Location")
			r.send(t, http.MethodPut, upload+"&digest=sha256:"+path.Base(name), "application/octet-stream", content)
		}
	}
	var index ocispec.Index
	must(t, json.Unmarshal(files[ocispec.ImageIndexFile], &index))
	manifest := index.Manifests[0]
	r.send(t, http.MethodPut, base+"/manifests/"+tag, manifest.MediaType, files["blobs/sha256/"+manifest.Digest.Encoded()])
}

func (r *RegistryServer) send(t testing.TB, method, url, contentType string, body []byte) http.Header {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(body))
	must(t, err)
	request.Header.Set("Content-Type", contentType)
	request.SetBasicAuth(r.user, r.password)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		answer, _ := io.ReadAll(response.Body)
		t.Fatalf("%s %s: %s: %s", method, url, response.Status, answer)
	}
	return response.Header
}

func readTar(t testing.TB, archive string) map[string][]byte {
	t.Helper()
	file, err := os.Open(archive)
	must(t, err)
	defer file.Close()
	files := map[string][]byte{}
	for entries := tar.NewReader(file); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		if header.Typeflag == tar.TypeReg {
			files[header.Name], err = io.ReadAll(entries)
			must(t, err)
		}
	}
}

func freeAddress(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
