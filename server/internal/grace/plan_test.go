package grace

import (
	"math/rand/v2"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/internal/config"
	"skerry/internal/wire"
)

func TestOnlyDefaultsAreExtendedAndTheyComeBack(t *testing.T) {
	toleration := func(key string, seconds *int64) corev1.Toleration {
		return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: seconds}
	}
	expect := func(seconds *int64) []corev1.Toleration {
		return []corev1.Toleration{
			toleration("other", new(int64(5))), toleration(corev1.TaintNodeNotReady, new(int64(300))), toleration(corev1.TaintNodeUnreachable, seconds),
		}
	}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: expect(new(int64(300)))}}
	pod.Annotations = map[string]string{wire.OwnTolerationsAnnotation: corev1.TaintNodeNotReady}
	graces := []config.Grace{"", "0", "1m", "2h", "3d", "forever"}
	wants := []*int64{new(int64(300)), new(int64(300)), new(int64(300)), new(int64(7200)), new(int64(259200)), nil}

	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		i := random.IntN(len(graces))
		tolerations, annotation, differs := plan(pod, graces[i])
		if differs {
			pod.Spec.Tolerations = tolerations
			if delete(pod.Annotations, extendedAnnotation); annotation != nil {
				pod.Annotations[extendedAnnotation] = *annotation
			}
		}
		if _, _, again := plan(pod, graces[i]); again || !reflect.DeepEqual(pod.Spec.Tolerations, expect(wants[i])) {
			t.Fatalf("under %q: %v, and a further change is %v", graces[i], pod.Spec.Tolerations, again)
		}
	}

	daemon := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{toleration(corev1.TaintNodeUnreachable, nil)}}}
	if _, _, differs := plan(daemon, "2h"); differs {
		t.Error("a toleration with no limit got one")
	}
}
