package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent"
)

func placementSettings(flags *pflag.FlagSet, c *agent.NodeConfig) {
	flags.Var(pairs(&c.Labels, verbatim, verbatim), "node-labels", "labels of this node, such as site=plant-7,tier=edge")
	flags.Var(taintsValue{&c.Taints}, "register-with-taints", "taints of this node, such as dedicated=db:NoSchedule,fragile:NoExecute")
	flags.Var(resourceList(&c.ExtendedResources), "extended-resources", "countable things that this node has and pods may request, such as example.com/camera=2")
}

// taintsValue is a flag of the form key=value:Effect,key:Effect. Given twice, it adds up.
type taintsValue struct{ target *[]v1.Taint }

func (t taintsValue) Type() string   { return "taints" }
func (t taintsValue) String() string { return strings.Join(t.GetSlice(), ",") }

func (t taintsValue) Set(text string) error {
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		if err := t.Append(strings.TrimSpace(item)); err != nil {
			return err
		}
	}
	return nil
}

// Append, Replace and GetSlice make it a pflag.SliceValue, which the configuration file may give as a list.
func (t taintsValue) Append(text string) error {
	pair, effect, ok := strings.Cut(text, ":")
	if !ok {
		return fmt.Errorf("%q is not of the form key=value:Effect or key:Effect", text)
	}
	key, value, _ := strings.Cut(pair, "=")
	*t.target = append(*t.target, v1.Taint{Key: key, Value: value, Effect: v1.TaintEffect(effect)})
	return nil
}

func (t taintsValue) Replace(items []string) error {
	*t.target = nil
	return t.Set(strings.Join(items, ","))
}

func (t taintsValue) GetSlice() (items []string) {
	for _, taint := range *t.target {
		items = append(items, taint.ToString())
	}
	return items
}
