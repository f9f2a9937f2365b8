package onsite

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/util/flushwriter"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	cri "k8s.io/cri-client/pkg"
	"k8s.io/cri-client/pkg/logs"
)

// logs reads the runtime's files, because the kubelet serves nobody without
// asking the server first.
func (v View) logs(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	pod, err := v.find(r)
	if err != nil {
		return err
	}
	var asked corev1.PodLogOptions
	if err := parseOptions(r, &asked); err != nil {
		return err
	}
	runtime, err := cri.NewRemoteRuntimeServiceBuilder().WithEndpoint(v.Runtime).WithConnectionTimeout(10 * time.Second).Build(ctx)
	if err != nil {
		return err
	}
	defer runtime.Close(ctx)
	name := cmp.Or(asked.Container, pod.Spec.Containers[0].Name)
	runs, err := runtime.ListContainers(ctx, &runtimeapi.ContainerFilter{
		LabelSelector: map[string]string{"io.kubernetes.pod.uid": string(pod.UID), "io.kubernetes.container.name": name},
	})
	if err != nil {
		return err
	}
	slices.SortFunc(runs, func(a, b *runtimeapi.Container) int { return cmp.Compare(b.Metadata.Attempt, a.Metadata.Attempt) })
	if asked.Previous && len(runs) > 0 {
		runs = runs[1:]
	}
	if len(runs) == 0 {
		return fmt.Errorf("this node has no such run of container %q in pod %q", name, pod.Name)
	}
	status, err := runtime.ContainerStatus(ctx, runs[0].Id, false)
	if err != nil {
		return err
	}
	options := logs.LogOptions{TailLines: asked.TailLines, LimitBytes: asked.LimitBytes, Follow: asked.Follow, Timestamp: asked.Timestamps}
	if asked.SinceSeconds != nil {
		options.Since = time.Now().Add(-time.Duration(*asked.SinceSeconds) * time.Second)
	} else if asked.SinceTime != nil {
		options.Since = asked.SinceTime.Time
	}
	out := flushwriter.Wrap(w)
	return logs.ReadLogs(ctx, status.Status.LogPath, runs[0].Id, &options, runtime, out, out)
}

func parseOptions(r *http.Request, into *corev1.PodLogOptions) (err error) {
	number := func(name string) *int64 {
		n, bad := strconv.ParseInt(r.FormValue(name), 10, 64)
		if bad != nil {
			return nil
		}
		return &n
	}
	*into = corev1.PodLogOptions{
		Container: r.FormValue("container"),
		Follow:    r.FormValue("follow") == "true", Previous: r.FormValue("previous") == "true", Timestamps: r.FormValue("timestamps") == "true",
		TailLines: number("tailLines"), LimitBytes: number("limitBytes"), SinceSeconds: number("sinceSeconds"),
	}
	if text := r.FormValue("sinceTime"); text != "" {
		into.SinceTime = &metav1.Time{}
		err = into.SinceTime.UnmarshalQueryParameter(text)
	}
	return err
}
