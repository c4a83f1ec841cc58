package workload

import (
	"cmp"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
)

// templateAnnotation has the hash of the template that a pod is made from.
const templateAnnotation = "minilet.dev/template"

const reasonDamaged = "DamagedRecord"

// adoptPods makes members of the pods that come from a template. The templates of any others were lost with the state.
func (c *podSet) adoptPods(p *pass, template v1.PodTemplateSpec) {
	c.revise(p, template)
	for name, pod := range p.pods {
		if hash := c.latest().Hash; pod.Annotations[templateAnnotation] == hash && pod.DeletionTimestamp == nil {
			index := cmp.Or(pod.Labels[batchv1.JobCompletionIndexAnnotation], pod.Labels[appsv1.PodIndexLabel])
			ordinal, _ := strconv.ParseInt(index, 10, 32) // most kinds have none
			c.Members = append(c.Members, member{Name: name, Revision: hash, Ordinal: int32(ordinal)})
		}
	}
	slices.SortFunc(c.Members, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.Ordinal, b.Ordinal), cmp.Compare(a.Name, b.Name))
	})
}

func (d *deployment) rebuildState(p *pass)            { d.adoptPods(p, d.Object.Spec.Template) }
func (s *replicaSet) rebuildState(p *pass)            { s.adoptPods(p, s.Object.Spec.Template) }
func (r *replicationController) rebuildState(p *pass) { r.adoptPods(p, *r.Object.Spec.Template) }
func (d *daemonSet) rebuildState(p *pass)             { d.adoptPods(p, d.Object.Spec.Template) }
func (s *statefulSet) rebuildState(p *pass)           { s.adoptPods(p, s.template()) }
func (j *job) rebuildState(p *pass)                   { j.adoptPods(p, j.Object.Spec.Template) }

// A CronJob gives up its Jobs. Its schedule counts from now or, if the clock has been set back, from the last save, so no
// time fires again.
func (c *cronJob) rebuildState(p *pass) {
	c.Elapsed = elapsed{{To: p.stamp().Time}}
	if p.lastSave.After(p.now) {
		c.Elapsed[0].To = p.lastSave
	}
}

// mayHaveFinished says that an undecided Job may have finished, and that the proof is lost: with its state, unless a pod
// still runs, or with the record of a pod which it has not counted.
func (j *job) mayHaveFinished(p *pass) bool {
	missing := func(m member) bool { return p.pods[m.Name] == nil }
	return p.stateLost && j.count(active) == 0 || p.lostPods && j.count(filter(active).and(missing)) > 0
}
