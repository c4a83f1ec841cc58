package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/minilet/minilet/agent"
)

// The kubelet's shares, capped so that a large disk is not taken for full with tens of GiB free.
const defaultHardThresholds = "memory.available<100Mi," +
	"nodefs.available<10% up to 2Gi,nodefs.inodesFree<5% up to 100k,imagefs.available<15% up to 2Gi,imagefs.inodesFree<5% up to 100k"

func evictionSettings(flags *pflag.FlagSet, c *agent.EvictionConfig) {
	flags.Var(thresholds(&c.Hard, defaultHardThresholds), "eviction-hard", "thresholds at which pods are killed at once; any value replaces all the defaults, and an empty one turns them off")
	flags.Var(thresholds(&c.Soft, ""), "eviction-soft", "thresholds at which pods are evicted after a grace period, such as memory.available<300Mi,memory.stall>20%")
	flags.Var(pairs(&c.SoftGracePeriod, verbatim, time.ParseDuration), "eviction-soft-grace-period", "how long each soft threshold must be met, such as memory.available=1m30s")
	flags.IntVar(&c.MaxPodGrace, "eviction-max-pod-grace-period", 0, "most `seconds` that a pod gets to stop for a soft threshold; negative for the pod's own grace period")
	flags.Var(pairs(&c.MinimumReclaim, verbatim, verbatim), "eviction-minimum-reclaim", "how much to free beyond a threshold that is met, such as nodefs.available=500Mi")
	flags.DurationVar(&c.TransitionPeriod, "eviction-pressure-transition-period", 5*time.Minute, "how long a pressure condition outlasts its cause")
	flags.StringVar(&c.ImageGCHigh, "image-gc-high-threshold", "auto", "`percent` of the image disk in use above which unused images are deleted; 100 for never; auto is ahead of eviction by 5% up to 2Gi")
	flags.StringVar(&c.ImageGCLow, "image-gc-low-threshold", "auto", "`percent` of the image disk in use at which deleting them stops; auto is below image-gc-high-threshold by 5% up to 2Gi")
	flags.DurationVar(&c.ImageMinimumAge, "minimum-image-ttl-duration", 2*time.Minute, "how long after its pull an unused image is safe from image-gc-high-threshold")
}

// thresholdsValue is a flag of the form signal<amount,signal<amount, or with = as a mapping in the configuration file
// gives it. As with the kubelet, its first use replaces the defaults and further ones add to that.
type thresholdsValue struct {
	target   *map[string]string
	given    []string
	defaults bool // are all that it holds
}

func thresholds(target *map[string]string, defaults string) pflag.Value {
	value := &thresholdsValue{target: target, defaults: true}
	if err := value.Set(defaults); err != nil {
		panic(err)
	}
	value.defaults = true
	return value
}

func (t *thresholdsValue) Type() string   { return "pairs" }
func (t *thresholdsValue) String() string { return strings.Join(t.given, ",") }

func (t *thresholdsValue) Set(text string) error {
	if t.defaults {
		*t.target, t.given, t.defaults = map[string]string{}, nil, false
	}
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		at := strings.IndexAny(item, "<>=")
		if at < 0 {
			return fmt.Errorf("%q is not of the form signal<amount, such as memory.available<100Mi", item)
		}
		signal, operator, wanted := strings.TrimSpace(item[:at]), item[at], byte('<')
		if signal == "memory.stall" { // the one signal of which more is worse
			wanted = '>'
		}
		if operator != wanted && operator != '=' {
			return fmt.Errorf("%q: write %s%c", item, signal, wanted)
		}
		(*t.target)[signal] = strings.TrimSpace(item[at+1:])
		t.given = append(t.given, item)
	}
	return nil
}
