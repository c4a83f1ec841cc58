package bounds

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	small   = Limits{Values: 100, Bytes: 1 << 20}
	large   = Limits{Values: 1 << 20, Bytes: 1 << 20}
	podType = reflect.TypeFor[*v1.Pod]()
)

func expect(t *testing.T, what string, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (!errors.As(err, new(*Error)) || !strings.Contains(err.Error(), want)) {
		t.Errorf("%.100s: got %v, want %q", what, err, want)
	}
}

func TestYAMLAndJSONHaveTheSameLimits(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + "1" + strings.Repeat("]", depth) }
	values := func(count int) string { return `{"a": [1` + strings.Repeat(",1", count-3) + "]}" }
	for text, want := range map[string]string{
		nested(MaxDepth): "", nested(MaxDepth + 1): "64 levels",
		values(100): "", values(101): "more than 100 values",
	} {
		expect(t, text, small.CheckYAML([]byte(text)), want)
		expect(t, text, small.CheckJSON([]byte(text), podType), want)
	}
}

func TestAliasesCountAsWhatTheyStandFor(t *testing.T) {
	for text, want := range map[string]string{
		"a: &a [1, 2, 3]\nb: [*a, *a]":                                  "",
		"a: &a [1, 2, 3]\nb: [" + strings.Repeat("*a,", 30) + "]":       "100 values",
		"a: &a " + strings.Repeat("x", 400<<10) + "\nb: [*a, {*a : 1}]": "1 MiB",
		"a: &a [*a]":                     "64 levels",
		"a: " + strings.Repeat(",", 200): "200 commas",
	} {
		expect(t, text, small.CheckYAML([]byte(text)), want)
	}
}

func TestOnlyAQuantityIsHeldToTheLimitsOfOne(t *testing.T) {
	const huge = "1e-999999999"
	for text, want := range map[string]string{
		`{"metadata": {"labels": {"commit": "HUGE"}}, "spec": {"overhead": {"cpu": "1e-99"}}}`: "",
		`{"spec": {"overhead": {"cpu": "HUGE", "cpu": "1"}}}`:                                  "a quantity may",
		`{"spec": {"volumes": [{"emptyDir": {"sizeLimit": HUGE}}]}}`:                           "a quantity may",
	} {
		expect(t, text, large.CheckJSON([]byte(strings.ReplaceAll(text, "HUGE", huge)), podType), want)
	}
	const standIn = "123456789012" // as long as the other, so that the message stays well-formed
	for want, pod := range map[string]*v1.Pod{
		"":               {ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{standIn: standIn}, CreationTimestamp: metav1.Now()}},
		"a quantity may": {Spec: v1.PodSpec{Containers: []v1.Container{{Resources: v1.ResourceRequirements{Limits: v1.ResourceList{"cpu": resource.MustParse(standIn)}}}}}},
	} {
		message, err := pod.Marshal()
		expect(t, "encoding", err, "")
		expect(t, "protobuf", large.CheckProtobuf([]byte(strings.ReplaceAll(string(message), standIn, huge)), podType), want)
	}
}

func TestListsAndMessagesAreLimited(t *testing.T) {
	for items, want := range map[int]string{MaxItems: "", MaxItems + 1: "10000 items"} {
		pod := &v1.Pod{Spec: v1.PodSpec{Containers: make([]v1.Container, items)}}
		text, err := json.Marshal(pod)
		expect(t, "JSON", errors.Join(err, large.CheckJSON(text, podType)), want)
		message, err := pod.Marshal()
		expect(t, "protobuf", errors.Join(err, large.CheckProtobuf(message, podType)), want)
		expect(t, "protobuf", small.CheckProtobuf(message, podType), "100 values")
	}
	if torn := protowire.AppendTag(nil, 1, protowire.BytesType); small.CheckProtobuf(torn, podType) == nil {
		t.Error("a torn message passed")
	}
}
