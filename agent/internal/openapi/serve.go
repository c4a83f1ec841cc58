package openapi

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Group is one version of an API group, as discovery lists it.
type Group struct {
	schema.GroupVersion
	Path      string // such as /apis/apps/v1
	Resources []metav1.APIResource
}

// info is a document's head.
type info struct {
	Title   string `json:"title"`
	Version string `json:"version"`
}

// Route serves /openapi/v3, a document for each group, and /openapi/v2. The version is that of Kubernetes.
func Route(mux *http.ServeMux, version string, groups []Group) {
	head, documents := info{"Kubernetes", version}, make([]*document, len(groups))
	for i, group := range groups {
		d := &document{info: head, group: group}
		d.hash = sync.OnceValue(d.computeHash)
		documents[i] = d
		mux.Handle("GET /openapi/v3"+group.Path, d)
	}
	mux.HandleFunc("GET /openapi/v3", func(w http.ResponseWriter, _ *http.Request) { serveIndex(w, documents) })
	mux.HandleFunc("GET /openapi/v2", head.serveV2)
}

func serveIndex(w http.ResponseWriter, documents []*document) {
	type location struct {
		URL string `json:"serverRelativeURL"`
	}
	paths := map[string]location{}
	for _, d := range documents {
		paths[strings.TrimPrefix(d.group.Path, "/")] = location{"/openapi/v3" + d.group.Path + "?hash=" + d.hash()}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]map[string]location{"paths": paths}) // fails only when the client has gone
}

// document is one group's OpenAPI v3 document. It is written anew for each request, and clients cache it by its hash.
type document struct {
	info  info
	group Group
	hash  func() string
}

var definitionsHash = sync.OnceValue(func() [sha256.Size]byte { return sha256.Sum256(definitionsFile) })

func (d *document) computeHash() string {
	hash := sha256.New()
	fmt.Fprint(hash, definitionsHash())
	_ = d.writeHead(hash) // a hash takes every write
	return fmt.Sprintf("%X", hash.Sum(nil))
}

func (d *document) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	tag := `"` + d.hash() + `"`
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("ETag", tag)
	if r.URL.Query().Get("hash") == d.hash() {
		w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	} else {
		w.Header().Set("Cache-Control", "no-cache")
	}
	if r.Header.Get("If-None-Match") == tag {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	if err := d.write(w); err != nil {
		panic(http.ErrAbortHandler) // so that no client caches a part as the whole
	}
}

// writeHead writes the document up to its first schema.
func (d *document) writeHead(w io.Writer) error {
	head, err := json.Marshal(struct {
		OpenAPI string              `json:"openapi"`
		Info    info                `json:"info"`
		Paths   map[string]pathItem `json:"paths"`
	}{"3.0.0", d.info, d.group.paths()})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, `%s,"components":{"schemas":{`, head[:len(head)-1])
	return err
}

func (d *document) write(to io.Writer) error {
	w, separator := bufio.NewWriterSize(to, 32<<10), ""
	if err := d.writeHead(w); err != nil {
		return err
	}
	var served []schema.GroupVersionKind
	for _, resource := range d.group.Resources {
		served = append(served, d.group.KindOf(resource))
	}
	err := eachDefinition(served, func(found definition) error {
		_, err := fmt.Fprintf(w, "%s%q:%s", separator, found.name, found.schema)
		separator = ","
		return err
	})
	if err != nil {
		return err
	}
	fmt.Fprint(w, "}}}")
	return w.Flush()
}

// serveV2 serves a document with no schemas. kubectl and Helm ask for it to validate a List on their own side, and fail
// without it. With it they pass each item on to the server, which validates it.
func (i info) serveV2(w http.ResponseWriter, r *http.Request) {
	if !strings.Contains(r.Header.Get("Accept"), "protobuf") {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"swagger":"2.0","info":{"title":%q,"version":%q},"paths":{},"definitions":{}}`, i.Title, i.Version)
		return
	}
	// The fields of gnostic's openapi.v2.Document and Info, whose generated code would cost memory on an idle node.
	const swaggerField, infoField, pathsField, titleField, versionField = 1, 2, 8, 1, 2
	field := func(number protowire.Number, value string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
	}
	w.Header().Set("Content-Type", "application/com.github.proto-openapi.spec.v2.v1.0+protobuf")
	fmt.Fprint(w, field(swaggerField, "2.0")+field(infoField, field(titleField, i.Title)+field(versionField, i.Version))+field(pathsField, ""))
}
