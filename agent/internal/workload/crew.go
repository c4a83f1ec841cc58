package workload

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/minilet/minilet/agent/internal/store"
)

// crew is the pods that should exist, and the templates that they are made from.
type crew struct {
	Revisions []revision `json:"revisions,omitempty"` // the latest is last
	Members   []member   `json:"members,omitempty"`   // the oldest is first
	Hired     int        `json:"hired,omitempty"`     // how many names have been generated
}

type revision struct {
	// Hash is a name, given once. Only comparing templates tells whether two are the same.
	Hash     string             `json:"hash"`
	Number   int                `json:"number"`
	Created  metav1.Time        `json:"created"`
	Template v1.PodTemplateSpec `json:"template"`
}

type member struct {
	Name     string `json:"name"`
	Revision string `json:"revision"`
	Ordinal  int32  `json:"ordinal,omitempty"` // in a StatefulSet or an indexed Job
	Counted  bool   `json:"counted,omitempty"` // has ended, and is kept for its logs
}

// revise makes a template the latest revision, and says whether it was not.
func (c *crew) revise(p *pass, template v1.PodTemplateSpec) bool {
	i := c.find(template)
	if i >= 0 && i == len(c.Revisions)-1 {
		return false
	}
	next, number := revision{Created: p.stamp(), Template: template}, c.latest().Number+1
	if i >= 0 {
		next = c.Revisions[i]
		c.Revisions = slices.Delete(c.Revisions, i, i+1)
	} else {
		encoded, _ := json.Marshal(template) // it has been decoded
		next.Hash = scramble(string(encoded), 10)
		for c.revision(next.Hash).Hash != "" {
			next.Hash = scramble(next.Hash, 10)
		}
	}
	next.Number = number
	c.Revisions = append(c.Revisions, next)
	return true
}

// find returns the index of a template's revision, or -1.
func (c *crew) find(template v1.PodTemplateSpec) int {
	for i, r := range slices.Backward(c.Revisions) {
		if equality.Semantic.DeepEqual(r.Template, template) {
			return i
		}
	}
	return -1
}

// scramble returns characters that spell no words.
func scramble(seed string, length int) string {
	sum := sha256.Sum256([]byte(seed))
	for i := range sum {
		sum[i] &= 0x7f // the encoder reads characters, not bytes
	}
	return rand.SafeEncodeString(string(sum[:length]))
}

func (c *crew) latest() revision {
	if len(c.Revisions) == 0 {
		return revision{}
	}
	return c.Revisions[len(c.Revisions)-1]
}

func (c *crew) revision(hash string) revision {
	if i := slices.IndexFunc(c.Revisions, func(r revision) bool { return r.Hash == hash }); i >= 0 {
		return c.Revisions[i]
	}
	return revision{}
}

// forgetRevisions keeps the latest, those in use or pinned, and a history of the others.
func (c *crew) forgetRevisions(history int32, pinned ...string) {
	for i := len(c.Revisions) - 2; i >= 0; i-- {
		if hash := c.Revisions[i].Hash; c.count(of(hash)) == 0 && !slices.Contains(pinned, hash) {
			if history--; history < 0 {
				c.Revisions = slices.Delete(c.Revisions, i, i+1)
			}
		}
	}
}

// hire adds a member with a generated name, and returns it.
func (c *crew) hire(owner store.Object, prefix, hash string) *member {
	const suffixLength = 5
	prefix += "-"
	prefix = prefix[:min(len(prefix), validation.DNS1123LabelMaxLength-suffixLength)]
	for {
		c.Hired++
		name := prefix + scramble(fmt.Sprint(owner.GetUID(), "/", c.Hired), suffixLength)
		if c.count(named(name)) == 0 {
			c.Members = append(c.Members, member{Name: name, Revision: hash})
			return &c.Members[len(c.Members)-1]
		}
	}
}

// group picks some members.
type group func(member) bool

func everyone(member) bool        { return true }
func of(hash string) group        { return func(m member) bool { return m.Revision == hash } }
func named(name string) group     { return func(m member) bool { return m.Name == name } }
func (g group) others() group     { return func(m member) bool { return !g(m) } }
func (g group) and(h group) group { return func(m member) bool { return g(m) && h(m) } }

func (c *crew) count(g group) (n int32) {
	for _, m := range c.Members {
		if g(m) {
			n++
		}
	}
	return n
}

func (c *crew) dismissAll(g group) { c.Members = slices.DeleteFunc(c.Members, g) }

// dismiss drops up to n of a group: those that are furthest from being available, and of equals the youngest.
func (c *crew) dismiss(n int32, g group, health census) {
	if n <= 0 {
		return
	}
	candidates := slices.DeleteFunc(slices.Clone(c.Members), g.others())
	slices.Reverse(candidates)
	slices.SortStableFunc(candidates, func(a, b member) int { return cmp.Compare(health[a.Name], health[b.Name]) })
	chosen := map[string]bool{}
	for _, m := range candidates[:min(int(n), len(candidates))] {
		chosen[m.Name] = true
	}
	c.dismissAll(func(m member) bool { return chosen[m.Name] })
}

// leaving returns the pods that are no longer wanted, but still there.
func (c *crew) leaving(p *pass) (pods []*v1.Pod) {
	wanted := make(map[string]bool, len(c.Members))
	for _, m := range c.Members {
		wanted[m.Name] = true
	}
	for name, pod := range p.pods {
		if !wanted[name] {
			pods = append(pods, pod)
		}
	}
	return pods
}

// stage is how far a member has come.
type stage int

const (
	waiting stage = iota // not in the store yet, or without room
	admitted
	running
	ready
	available
)

// census has the stage of each member, by name.
type census map[string]stage

func (c census) atLeast(s stage) group { return func(m member) bool { return c[m.Name] >= s } }

// muster drops the members whose pods have been deleted, and sees how the others are.
func (c *crew) muster(p *pass, minReadySeconds int32) census {
	c.dismissAll(func(m member) bool { return p.pods[m.Name] != nil && p.pods[m.Name].DeletionTimestamp != nil })
	health := make(census, len(c.Members))
	for _, m := range c.Members {
		if pod := p.pods[m.Name]; pod != nil {
			health[m.Name] = stageOf(p, pod, seconds(minReadySeconds))
		}
	}
	return health
}

func stageOf(p *pass, pod *v1.Pod, minReady time.Duration) stage {
	readiness := podCondition(pod, v1.PodReady)
	// An evicted pod may pass its probes until it has stopped.
	isReady := readiness.Status == v1.ConditionTrue && !disrupted(pod)
	switch {
	case isReady && (minReady == 0 || p.reached(readiness.LastTransitionTime.Add(minReady))):
		return available
	case isReady:
		return ready
	case pod.Status.Phase == v1.PodRunning:
		return running
	case pod.Status.StartTime != nil:
		return admitted
	}
	return waiting
}

func disrupted(pod *v1.Pod) bool {
	return store.Holds(pod, v1.DisruptionTarget)
}

func podCondition(pod *v1.Pod, kind v1.PodConditionType) v1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return v1.PodCondition{}
}

// refusal says why the node has no room for a member, if that is so and no pod is about to make some.
func (c *crew) refusal(p *pass) string {
	for _, m := range c.Members {
		if pod := p.pods[m.Name]; pod != nil {
			if scheduled := podCondition(pod, v1.PodScheduled); scheduled.Status == v1.ConditionFalse {
				if len(c.leaving(p)) > 0 {
					return ""
				}
				return fmt.Sprintf("Pod %s cannot start: %s", m.Name, scheduled.Message)
			}
		}
	}
	return ""
}

// makePods makes each member's pod from its template, and has finish add what is particular to a kind.
func (c *crew) makePods(owner store.Object, finish func(member, *v1.Pod)) []*v1.Pod {
	pods := make([]*v1.Pod, len(c.Members))
	for i, m := range c.Members {
		template := c.revision(m.Revision).Template
		pods[i] = &v1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pods[i].Name, pods[i].Namespace, pods[i].OwnerReferences = m.Name, owner.GetNamespace(), controlledBy(owner)
		pods[i].Annotations = with(template.Annotations, templateAnnotation, m.Revision)
		if finish != nil {
			finish(m, pods[i])
		}
	}
	return pods
}
