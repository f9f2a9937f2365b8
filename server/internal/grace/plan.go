package grace

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"skerry/internal/config"
	"skerry/internal/wire"
)

// extendedAnnotation holds, in JSON by key, the seconds that each extended
// toleration had before, so that they come back when the grace goes.
const extendedAnnotation = "skerry.internal/extended-tolerations"

// plan returns the tolerations and the annotation that a pod should have under
// a grace, and whether it lacks them.
func plan(pod *corev1.Pod, grace config.Grace) (tolerations []corev1.Toleration, annotation *string, differs bool) {
	var before map[string]int64
	_ = json.Unmarshal([]byte(pod.Annotations[extendedAnnotation]), &before) // most pods have none
	own := strings.Split(pod.Annotations[wire.OwnTolerationsAnnotation], ",")
	extended, seen := map[string]int64{}, map[string]bool{}
	tolerations = slices.Clone(pod.Spec.Tolerations)
	for i, t := range tolerations {
		original, wasExtended := before[t.Key]
		if !wire.LooksDefault(t.Key, string(t.Operator), string(t.Effect)) || seen[t.Key] || slices.Contains(own, t.Key) {
			continue
		}
		seen[t.Key] = true
		if !wasExtended && t.TolerationSeconds == nil {
			continue // the default always has a time
		}
		if !wasExtended {
			original = *t.TolerationSeconds
		}
		wanted := &original
		if seconds, forever := grace.Seconds(); forever {
			wanted, extended[t.Key] = nil, original
		} else if seconds > original {
			wanted, extended[t.Key] = &seconds, original
		}
		differs = differs || !ptr.Equal(wanted, t.TolerationSeconds)
		tolerations[i].TolerationSeconds = wanted
	}
	if len(extended) > 0 {
		text, _ := json.Marshal(extended) // a map of numbers
		annotation = new(string(text))
	}
	return tolerations, annotation, differs || !maps.Equal(before, extended)
}
