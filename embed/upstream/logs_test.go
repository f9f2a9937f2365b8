package upstream

import (
	"testing"

	"k8s.io/klog/v2"
)

func TestAFatalErrorOutranksOthers(t *testing.T) {
	cause := make(chan error)
	if err := CaptureLogs(0, func(err error) { cause <- err }); err != nil {
		t.Fatal(err)
	}
	klog.Infof("all is well")
	klog.ErrorS(nil, "something else")
	go klog.Fatalf("hook %q failed", "repair")
	if got, want := (<-cause).Error(), `hook "repair" failed`; got != want {
		t.Errorf("the cause is %q, not %q", got, want)
	}
}
