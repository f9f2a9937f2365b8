package cluster

import (
	"regexp"
	"strconv"
	"testing"

	"skerry/tests/harness"
)

func TestOnlyKubectlLoadsTranslations(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	h.Link(t, "kubectl", "skerry")
	for _, command := range []string{"skerry kubectl", "kubectl"} {
		expectText(t, h.Run(t, "sh", "-c", "LC_ALL=de_DE.UTF-8 "+command+" --help"), "Zeige")
	}

	trace := h.Run(t, "sh", "-c", "GODEBUG=inittrace=1 skerry version 2>&1")
	inits := regexp.MustCompile(`init (k8s.io/kubectl/\S+) .* (\d+) bytes`).FindAllStringSubmatch(trace, -1)
	if len(inits) == 0 {
		t.Fatalf("no package of kubectl is in the trace: %s", trace)
	}
	for _, found := range inits {
		if allocated, _ := strconv.Atoi(found[2]); allocated > 2<<20 {
			t.Errorf("%s allocates %d bytes at each start", found[1], allocated)
		}
	}
}
