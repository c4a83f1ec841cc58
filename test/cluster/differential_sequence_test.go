//go:build cluster

package cluster

import (
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

const (
	stepsPerKind = 80
	ownFinalizer = "example.test/hold"

	jsonPatchType      = string(types.JSONPatchType)
	mergePatchType     = string(types.MergePatchType)
	strategicPatchType = string(types.StrategicMergePatchType)
	applyType          = string(types.ApplyYAMLPatchType)
)

// draw is all that chance decides about one step. It is drawn once, so both servers get the same.
type draw struct {
	sample
	number    int
	name      string
	edit      edit
	mediaType string
	options   url.Values
	unknown   bool // the body has a field that does not exist
	variant   int  // chooses among the forms of a step
}

// steps are what a sequence is made of. The more often one is listed, the more often it is taken.
var steps = []struct {
	name string
	run  func(draw, apiPeer) answer
}{
	{"create", draw.create}, {"create", draw.create}, {"generate", draw.generate}, {"replace", draw.replace}, {"update", draw.update}, {"stale", draw.stale},
	{"json patch", draw.jsonPatch}, {"merge patch", draw.mergePatch}, {"strategic patch", draw.strategicPatch},
	{"apply", draw.apply}, {"apply", draw.apply}, {"apply", draw.apply}, {"apply part", draw.applyPart},
	{"finalizer", draw.finalizer}, {"scale", draw.scale}, {"delete", draw.delete}, {"delete all", draw.deleteCollection},
}

// neededOutcomes must all come up. Two servers that refused everything would agree too.
var neededOutcomes = []string{
	"create: 201", "create: 400 BadRequest", "create: 409 AlreadyExists", "create: 422 Invalid", "generate: 201", "replace: 200", "update: 200",
	"stale: 409 Conflict", "json patch: 200", "merge patch: 200", "strategic patch: 200", "apply: 200", "apply: 201", "apply: 409 Conflict",
	"apply part: 200", "apply part: 409 Conflict", "finalizer: 200", "scale: 200", "delete: 200", "delete: 404 NotFound", "delete all: 200",
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func drawStep(random *rand.Rand, s sample, edits []edit) draw {
	d := draw{
		sample: s, name: pick(random, "first", "first", "second"), edit: pick(random, edit{}, pick(random, edits...), pick(random, edits...)),
		mediaType: pick(random, runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf),
		options:   url.Values{"fieldManager": {pick(random, "alice", "bob")}},
		unknown:   random.IntN(10) == 0, variant: random.IntN(60),
	}
	if random.IntN(8) == 0 {
		d.options.Set("dryRun", "All")
	}
	if validation := pick(random, "", "Ignore", "Warn", "Strict"); validation != "" {
		d.options.Set("fieldValidation", validation)
	}
	return d
}

// sequence takes seeded steps on two objects of a kind. After each, the servers must hold the same.
func (c *comparison) sequence(s sample, edits []edit, seed uint64) {
	random := rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(s.kind)))))
	for i := range stepsPerKind {
		step, d := pick(random, steps...), drawStep(random, s, edits)
		if d.number = i; s.kind == "Namespace" && step.name == "delete" {
			d.options.Set("dryRun", "All") // a real one takes Kubernetes five seconds, and has its own story
		}
		what := fmt.Sprintf("#%d %s %s %v (%s, variant %d, unknown field %t)", i, step.name, d.name, d.edit, d.options.Encode(), d.variant, d.unknown)
		if step.name == "delete" || step.name == "delete all" {
			what = fmt.Sprintf("#%d %s %s %s", i, step.name, d.name, d.deleteOptions())
		}
		theirs, alike := c.do(what, func(p apiPeer) answer { return step.run(d, p) })
		c.seen.Store(step.name+": "+theirs.outcome(), true)
		for _, name := range []string{"first", "second"} {
			if alike {
				c.await(what+", then GET "+name, s.path(name), isSettled)
			} else { // they have parted, and begin afresh
				c.theirs.remove(s.path(name))
				c.ours.remove(s.path(name))
			}
		}
	}
	if s.namespace() != "" { // the node must be left with no pods, not even orphans
		c.ours.remove(s.path("first"))
		c.ours.remove(s.path("second"))
		c.ours.remove("/api/v1/namespaces/" + s.namespace())
	}
}

func (p apiPeer) remove(path string) {
	p.send(apiCall{http.MethodPatch, path, mergePatchType, `{"metadata":{"finalizers":null}}`})
	p.send(apiCall{method: http.MethodDelete, path: path + "?propagationPolicy=Background"})
	p.await(path, isGone)
}

func (d draw) url(suffix string) string { return d.path(d.name) + suffix + "?" + d.options.Encode() }

func (d draw) flawed(object document) document {
	if d.unknown {
		object["unheardOf"] = true
	}
	return object
}

func (d draw) object() document { return d.flawed(d.edit.on(d.named(d.name))) }

func (d draw) create(p apiPeer) answer {
	return p.send(apiCall{method: http.MethodPost, path: d.collection() + "?" + d.options.Encode()}.withBody(d.mediaType, d.object()))
}

func (d draw) generate(p apiPeer) answer {
	object := d.flawed(d.named(""))
	metadataOf(object).SetGenerateName("generated-")
	a := p.send(apiCall{method: http.MethodPost, path: d.collection() + "?" + d.options.Encode()}.withBody(d.mediaType, object))
	if a.code == http.StatusCreated && d.kind != "Namespace" {
		p.remove(d.path(metadataOf(a.body).GetName()))
	}
	return a
}

func (d draw) put(p apiPeer, object document) answer {
	return p.send(apiCall{method: http.MethodPut, path: d.url("")}.withBody(d.mediaType, object))
}

// replace sends the sample whole, with no resourceVersion.
func (d draw) replace(p apiPeer) answer { return d.put(p, d.object()) }

// update reads, edits and writes, and does so again if a change of the status comes between.
func (d draw) update(p apiPeer) answer {
	for {
		current := p.get(d.path(d.name))
		if isGone(current) {
			return current
		}
		a := d.put(p, d.flawed(d.edit.on(current.body)))
		if a.code != http.StatusConflict || metadataOf(p.get(d.path(d.name)).body).GetResourceVersion() == metadataOf(current.body).GetResourceVersion() {
			return a
		}
	}
}

// stale writes on the strength of a version that another write has outdated.
func (d draw) stale(p apiPeer) answer {
	old := p.get(d.path(d.name))
	if isGone(old) {
		return old
	}
	p.send(apiCall{http.MethodPatch, d.path(d.name), mergePatchType, fmt.Sprintf(`{"metadata":{"annotations":{"step":"%d"}}}`, d.number)})
	version := metadataOf(old.body).GetResourceVersion()
	switch d.variant % 3 {
	case 0:
		return d.put(p, old.body)
	case 1:
		return p.send(apiCall{http.MethodPatch, d.url(""), mergePatchType, fmt.Sprintf(`{"metadata":{"resourceVersion":%q}}`, version)})
	}
	return p.send(apiCall{method: http.MethodDelete, path: d.path(d.name), body: fmt.Sprintf(`{"preconditions":{"resourceVersion":%q}}`, version)})
}

func (d draw) jsonPatch(p apiPeer) answer {
	return p.send(apiCall{http.MethodPatch, d.url(""), jsonPatchType, d.edit.jsonPatch()})
}

func (d draw) mergePatch(p apiPeer) answer {
	return p.send(apiCall{http.MethodPatch, d.url(""), mergePatchType, toJSON(d.flawed(d.edit.fragment(d.sample.object)))})
}

func (d draw) strategicPatch(p apiPeer) answer {
	return p.send(apiCall{http.MethodPatch, d.url(""), strategicPatchType, toJSON(d.flawed(d.edit.fragment(d.sample.object)))})
}

func (d draw) force() string { return "&force=" + strconv.FormatBool(d.variant%3 == 0) }

func (d draw) apply(p apiPeer) answer {
	return p.send(apiCall{http.MethodPatch, d.url("") + d.force(), applyType, toJSON(d.object())})
}

// applyPart has a third manager claim one field.
func (d draw) applyPart(p apiPeer) answer {
	part := document{"apiVersion": d.sample.object["apiVersion"], "kind": d.kind}
	if d.edit.value != nil {
		maps.Copy(part, d.edit.fragment(d.sample.object))
	}
	metadataOf(part).SetName(d.name)
	if isGone(p.get(d.path(d.name))) {
		return d.apply(p)
	}
	return p.send(apiCall{http.MethodPatch, d.path(d.name) + "?fieldManager=carol" + d.force(), applyType, toJSON(part)})
}

// finalizer adds the test's own, or takes it away if it is there.
func (d draw) finalizer(p apiPeer) answer {
	list := "finalizers"
	if slices.Contains(metadataOf(p.get(d.path(d.name)).body).GetFinalizers(), ownFinalizer) {
		list = "$deleteFromPrimitiveList/finalizers"
	}
	return p.send(apiCall{http.MethodPatch, d.url(""), strategicPatchType, fmt.Sprintf(`{"metadata":{%q:[%q]}}`, list, ownFinalizer)})
}

func (d draw) scale(p apiPeer) answer {
	scale := fmt.Sprintf(`{"apiVersion":"autoscaling/v1","kind":"Scale","metadata":{"name":%q},"spec":{"replicas":%d}}`, d.name, d.variant%5-1)
	switch d.variant % 4 {
	case 0:
		return p.get(d.path(d.name) + "/scale")
	case 1:
		return p.send(apiCall{method: http.MethodPut, path: d.url("/scale"), body: scale})
	case 2:
		return p.send(apiCall{http.MethodPatch, d.url("/scale"), mergePatchType, scale})
	}
	return p.send(apiCall{http.MethodPatch, d.url("/scale") + d.force(), applyType, scale})
}

func (d draw) deleteOptions() string {
	options := document{"dryRun": d.options["dryRun"]}
	if policy := []string{"", "Background", "Foreground", "Orphan"}[d.variant%4]; policy != "" {
		options["propagationPolicy"] = policy
	}
	return toJSON(options)
}

func (d draw) delete(p apiPeer) answer {
	return p.send(apiCall{method: http.MethodDelete, path: d.path(d.name), body: d.deleteOptions()})
}

func (d draw) deleteCollection(p apiPeer) answer {
	selector := url.Values{"labelSelector": {"test=differential"}, "fieldSelector": {"metadata.name!=existing"}}
	return p.send(apiCall{method: http.MethodDelete, path: d.collection() + "?" + selector.Encode(), body: d.deleteOptions()})
}
