package cri

import (
	"context"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestOnlyANewPodIsRefreshed(t *testing.T) {
	for attempt, want := range []bool{true, false} {
		refreshed := false
		i := Interceptor{Refresh: func(context.Context, string) error { refreshed = true; return nil }}
		request := &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{Metadata: &runtimeapi.PodSandboxMetadata{Attempt: uint32(attempt)}}}
		_, err := i.Intercept(t.Context(), request, nil, func(_ context.Context, r any) (any, error) { return r, nil })
		if err != nil || refreshed != want {
			t.Errorf("attempt %d: refreshed is %t, error %v", attempt, refreshed, err)
		}
	}
}

func TestOnlyTheDefaultProfileIsNarrowed(t *testing.T) {
	for _, c := range []struct {
		ours  string
		asked runtimeapi.SecurityProfile_ProfileType
		want  string
	}{
		{"/pause.json", runtimeapi.SecurityProfile_RuntimeDefault, "Localhost /pause.json"},
		{"/pause.json", runtimeapi.SecurityProfile_Unconfined, "Unconfined "},
		{"/pause.json", runtimeapi.SecurityProfile_Localhost, "Localhost "},
		{"", runtimeapi.SecurityProfile_RuntimeDefault, "RuntimeDefault "},
	} {
		profile := &runtimeapi.SecurityProfile{ProfileType: c.asked}
		request := &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{
			Metadata: &runtimeapi.PodSandboxMetadata{Attempt: 1},
			Linux:    &runtimeapi.LinuxPodSandboxConfig{SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{Seccomp: profile}},
		}}
		_, err := Interceptor{PauseProfile: c.ours}.Intercept(t.Context(), request, nil, func(_ context.Context, r any) (any, error) { return r, nil })
		if got := profile.ProfileType.String() + " " + profile.LocalhostRef; err != nil || got != c.want {
			t.Errorf("%v became %q, want %q; error %v", c.asked, got, c.want, err)
		}
	}
}
