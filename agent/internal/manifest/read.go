package manifest

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/store"
)

// Options are the settings of a node that decide which manifests it takes.
type Options struct {
	PodSecurity          string   // "", "privileged", "baseline" or "restricted"
	RuntimeClasses       []string // the names that the configuration maps
	AllowedUnsafeSysctls []string // names, or prefixes that end in *
}

// Key identifies an object.
type Key struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// String returns a key as "Pod default/web".
func (k Key) String() string {
	return k.Kind + " " + strings.TrimPrefix(k.Namespace+"/"+k.Name, "/")
}

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Kind, other.Kind), cmp.Compare(k.Namespace, other.Namespace), cmp.Compare(k.Name, other.Name))
}

// Declaration is a valid, defaulted object, and the line at which it begins.
type Declaration struct {
	Key    Key
	Object store.Object
	Line   int
}

// File is what a manifest holds. An error, other than a duplicate in another file, leaves it with no objects.
type File struct {
	Name             string
	Objects          []Declaration
	Errors, Warnings []Problem
}

func unreadable(name string, err error) File {
	return File{Name: name, Errors: []Problem{{File: name, Cause: err.Error()}}}
}

type digest = [sha256.Size]byte

// reader reads one file.
type reader struct {
	File
	opts     Options
	declared map[Key]int // the line of each object so far
	// seeds leads from the seed of a generated name to the one that its last twin got.
	seeds map[digest]digest
}

func read(name string, data []byte, opts Options) File {
	documents, problem := parse(data)
	if problem != nil {
		problem.File = name
		return File{Name: name, Errors: []Problem{*problem}}
	}
	r := reader{File: File{Name: name}, opts: opts, declared: map[Key]int{}, seeds: map[digest]digest{}}
	if isBlank(data) {
		r.Warnings = []Problem{{File: name, Cause: "is empty"}}
	}
	for _, document := range documents {
		r.document(document, metav1.TypeMeta{})
	}
	r.Errors, r.Warnings = arrange(r.Errors), arrange(r.Warnings)
	if len(r.Errors) > 0 {
		r.Objects = nil
	}
	return r.File
}

func isBlank(data []byte) bool { return len(bytes.TrimSpace(data)) == 0 }

// document reads an object or a list of them. The items of a list such as PodList have an implied type.
func (r *reader) document(node *yaml.Node, implied metav1.TypeMeta) {
	node = resolveAlias(node)
	got, _ := interpret(node)
	if got == null || len(r.Errors) > maxProblems {
		return
	}
	d := &decoder{lines: map[string]int{"": node.Line}}
	defer r.collect(d)
	if got != mapping {
		d.fail(nil, "a document must be a mapping with apiVersion and kind, not %s", got)
		return
	}
	// Until the kind is known, this may be a Secret.
	d.secret = true
	top, header := d.entries(node, nil), implied
	for _, e := range top {
		into := map[string]*string{"apiVersion": &header.APIVersion, "kind": &header.Kind}[e.key]
		if path := field.NewPath(e.key); into != nil {
			d.lines[e.key] = e.line
			d.decode(e.value, reflect.ValueOf(into).Elem(), path)
		} else if strings.EqualFold(e.key, "apiVersion") || strings.EqualFold(e.key, "kind") {
			d.failAt(e.line, path, "unknown field%s", suggest(e.key, []string{"apiVersion", "kind"}))
		}
	}
	if len(d.errors) > 0 {
		return
	}
	d.secret = header.Kind == "Secret"
	if itemKind, isList := strings.CutSuffix(header.Kind, "List"); isList && (itemKind == "" || kinds[itemKind].apiVersion != "") {
		r.list(d, top, metav1.TypeMeta{APIVersion: header.APIVersion, Kind: itemKind})
	} else if k, ok := classify(&d.findings, header.APIVersion, header.Kind); ok {
		r.object(d, node, k, header)
	}
}

func (r *reader) list(d *decoder, top []entry, implied metav1.TypeMeta) {
	for _, e := range top {
		path := field.NewPath(e.key)
		d.lines[e.key] = e.line
		switch e.key {
		case "apiVersion", "kind", "metadata":
		case "items":
			if got, _ := interpret(e.value); got != null && d.expect(list, got, path) {
				for _, item := range e.value.Content {
					r.document(item, implied)
				}
			}
		default:
			d.fail(path, "unknown field%s", suggest(e.key, []string{"items", "metadata"}))
		}
	}
}

func (r *reader) object(d *decoder, node *yaml.Node, k kind, header metav1.TypeMeta) {
	value := reflect.New(k.goType)
	if d.decode(node, value.Elem(), nil); len(d.errors) > 0 {
		return
	}
	if status := value.Elem().FieldByName("Status"); status.IsValid() {
		status.SetZero()
	}
	object := value.Interface().(store.Object)
	object.GetObjectKind().SetGroupVersionKind(header.GroupVersionKind())
	meta := object.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)
	key := r.metadata(d, meta, k, header.Kind, node)

	checkSupport(&d.findings, value.Elem(), nil)
	k.admit(&validator{findings: &d.findings, opts: r.opts}, object)

	if first, taken := r.declared[key]; taken && key.Name != "" {
		d.fail(field.NewPath("metadata", "name"), "%s is already declared on line %d", key, first)
	}
	r.declared[key] = node.Line
	metav1.SetMetaDataAnnotation(meta, store.FileAnnotation, r.Name)
	r.Objects = append(r.Objects, Declaration{key, object, node.Line})
}

// metadata keeps what a user may set, completes it and validates it. The rest comes with objects exported from a cluster.
func (r *reader) metadata(d *decoder, meta *metav1.ObjectMeta, k kind, kindName string, node *yaml.Node) Key {
	path := field.NewPath("metadata")
	if len(meta.Finalizers) > 0 {
		d.warn(path.Child("finalizers"), "has no effect: an object goes when its declaration does")
	}
	if len(meta.OwnerReferences) > 0 {
		d.warn(path.Child("ownerReferences"), "has no effect: an object stays as long as its declaration does")
	}
	*meta = metav1.ObjectMeta{
		Name: meta.Name, GenerateName: meta.GenerateName, Namespace: meta.Namespace,
		Labels: meta.Labels, Annotations: meta.Annotations,
	}
	if k.clusterWide {
		meta.Namespace = ""
	} else if meta.Namespace == "" {
		meta.Namespace = metav1.NamespaceDefault
	}
	key := Key{kindName, meta.Namespace, meta.Name}
	if meta.Name == "" && meta.GenerateName != "" {
		key = r.generateKey(key, meta.GenerateName, node)
		meta.Name = key.Name
	}
	validName := k.validName
	if validName == nil {
		validName = apivalidation.NameIsDNSSubdomain
	}
	d.adopt(apivalidation.ValidateObjectMeta(meta, !k.clusterWide, validName, path))
	return key
}

// generateKey names an object by its prefix, the same way in any file and at any time. Pods that share a prefix are
// told apart by their specs as written, since an edit replaces a pod anyway. Other objects have to keep their names
// through edits, and are told apart by their order in the file, as are pods that are alike.
func (r *reader) generateKey(key Key, prefix string, node *yaml.Node) Key {
	const (
		alphabet     = "bcdfghjklmnpqrstvwxz2456789" // Kubernetes' own: it spells no words
		suffixLength = 5
		maxPrefix    = 63 - suffixLength
	)
	seed := sha256.Sum256([]byte(key.String() + prefix))
	for _, e := range new(decoder).entries(node, nil) {
		if key.Kind == "Pod" && e.key == "spec" {
			seed = sha256.Sum256(append(seed[:], canonical(e.value)...))
		}
	}
	first := seed
	for seed = cmp.Or(r.seeds[first], first); ; seed = sha256.Sum256(seed[:]) {
		key.Name = prefix[:min(len(prefix), maxPrefix)]
		for _, b := range seed[:suffixLength] {
			key.Name += string(alphabet[int(b)%len(alphabet)])
		}
		if _, taken := r.declared[key]; !taken {
			r.seeds[first] = seed
			return key
		}
	}
}

// canonical spells a node without its style, comments and order of keys.
func canonical(node *yaml.Node) string {
	node = resolveAlias(node)
	got, value := interpret(node)
	parts := map[string]string{}
	if got == mapping {
		for _, e := range new(decoder).entries(node, nil) {
			parts[e.key] = canonical(e.value)
		}
	} else {
		for i, item := range node.Content {
			parts[fmt.Sprint(i)] = canonical(item)
		}
	}
	maps.DeleteFunc(parts, func(_, part string) bool { return part == `""map[]` })
	return fmt.Sprintf("%q%v", value, parts)
}

func (r *reader) collect(d *decoder) {
	place := func(problems []Problem) []Problem {
		for i := range problems {
			p := &problems[i]
			if p.File = r.Name; p.Line == 0 {
				p.Line = d.line(p.Field)
			}
		}
		return problems
	}
	r.Errors = append(r.Errors, place(d.errors)...)
	r.Warnings = append(r.Warnings, place(d.warnings)...)
}
