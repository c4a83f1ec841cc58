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

// takeBack makes members of the pods that come from a template. The templates of any others were lost with the record.
func (c *crew) takeBack(p *pass, template v1.PodTemplateSpec) {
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

func (d *deployment) salvage(p *pass)            { d.takeBack(p, d.Object.Spec.Template) }
func (s *replicaSet) salvage(p *pass)            { s.takeBack(p, s.Object.Spec.Template) }
func (r *replicationController) salvage(p *pass) { r.takeBack(p, *r.Object.Spec.Template) }
func (d *daemonSet) salvage(p *pass)             { d.takeBack(p, d.Object.Spec.Template) }
func (s *statefulSet) salvage(p *pass)           { s.takeBack(p, s.template()) }
func (j *job) salvage(p *pass)                   { j.takeBack(p, j.Object.Spec.Template) }

// A CronJob gives up its Jobs. Its schedule counts from now, so none of them runs again.
func (*cronJob) salvage(*pass) {}
