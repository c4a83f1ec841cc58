//go:build cluster

package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/minilet/minilet/test/testhost"
)

// readRendered keeps the objects untyped, so that minilet gets each field as the chart has it, the empty ones too.
func (u *kubectlUser) readRendered(file string) (objects []*unstructured.Unstructured) {
	u.t.Helper()
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(u.ReadFile(file)))
	for {
		var object *unstructured.Unstructured
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		if u.must(err); object != nil {
			objects = append(objects, object)
		}
	}
}

// putTestImage has the test image stand in for each container of an object: it answers the probes, or exits if it should.
func putTestImage(object *unstructured.Unstructured) error {
	path := []string{"spec", "template", "spec"}
	switch object.GetKind() {
	case "Pod":
		path = []string{"spec"}
	case "CronJob":
		path = append([]string{"spec", "jobTemplate"}, path...)
	}
	found, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
	fields, _ := found.(map[string]any)
	var spec v1.PodSpec
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &spec); err != nil {
		return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
	}
	served := map[int32]bool{}
	standIn := func(list string, i int, c v1.Container, lasts bool) {
		container := fields[list].([]any)[i].(map[string]any)
		command := []string{"/testapp", c.Name}
		if lasts {
			command = slices.Concat(command, listeners(c, served), []string{"wait"})
		}
		container["image"], container["imagePullPolicy"], container["command"] = testhost.Image, v1.PullIfNotPresent, command
		delete(container, "args")
		if reliesOnImageUser(spec.SecurityContext, c.SecurityContext) {
			security, _ := container["securityContext"].(map[string]any)
			if security == nil {
				security = map[string]any{}
			}
			security["runAsUser"], container["securityContext"] = 65534, security
		}
	}
	for i, c := range spec.InitContainers {
		standIn("initContainers", i, c, c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways)
	}
	for i, c := range spec.Containers {
		standIn("containers", i, c, cmp.Or(spec.RestartPolicy, v1.RestartPolicyAlways) == v1.RestartPolicyAlways)
	}
	return nil
}

// reliesOnImageUser says that a container must not be root and names no user. The test image's user is root.
func reliesOnImageUser(pod *v1.PodSecurityContext, container *v1.SecurityContext) bool {
	pod, container = cmp.Or(pod, &v1.PodSecurityContext{}), cmp.Or(container, &v1.SecurityContext{})
	return *cmp.Or(container.RunAsNonRoot, pod.RunAsNonRoot, new(false)) && cmp.Or(container.RunAsUser, pod.RunAsUser) == nil
}

// listeners gives testapp's steps for the ports of a container's probes, less those that its pod serves already.
func listeners(c v1.Container, served map[int32]bool) (steps []string) {
	listen := func(scheme v1.URIScheme, port intstr.IntOrString) {
		number := port.IntVal
		if i := slices.IndexFunc(c.Ports, func(p v1.ContainerPort) bool { return p.Name == port.StrVal }); i >= 0 && port.Type == intstr.String {
			number = c.Ports[i].ContainerPort
		}
		if !served[number] {
			served[number] = true
			steps = append(steps, fmt.Sprintf("%s=%d", strings.ToLower(string(cmp.Or(scheme, v1.URISchemeHTTP))), number))
		}
	}
	probes := slices.DeleteFunc([]*v1.Probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe}, func(p *v1.Probe) bool { return p == nil })
	for _, probe := range probes { // these go first, since they have a scheme
		if probe.HTTPGet != nil {
			listen(probe.HTTPGet.Scheme, probe.HTTPGet.Port)
		}
	}
	for _, probe := range probes {
		if probe.TCPSocket != nil {
			listen("", probe.TCPSocket.Port)
		} else if probe.GRPC != nil {
			listen("", intstr.FromInt32(probe.GRPC.Port))
		}
	}
	return steps
}
