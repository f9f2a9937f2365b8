package agent

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/internal/log"
)

// How long a pod that could start from its last image waits for a registry.
const (
	registryWait        = 15 * time.Second
	registryWaitOffline = time.Second
)

// pull lets a pod that always pulls, as one with a :latest image does, restart
// from the image that it last got while no registry is in reach. A registry's
// refusal still fails, and so does a pod that never pulled here.
func (r *runtime) pull(ctx context.Context, request *runtimeapi.PullImageRequest) (imageID string, err error) {
	if err := r.awaitStore(ctx); err != nil {
		return "", err
	}
	name, pod := request.GetImage().GetImage(), types.UID(request.GetSandboxConfig().GetMetadata().GetUid())
	if last := r.memory.RecordedImage(pod, name); last != "" && r.store.Has(ctx, last) {
		if imageID, err = r.store.PullFromDepot(ctx, name); err == nil {
			r.memory.RecordImage(pod, name, imageID)
			return imageID, nil
		}
		wait := registryWait
		if r.offline() {
			wait = registryWaitOffline
		}
		if r.store.Unreachable(ctx, name, request.GetAuth(), wait) {
			log.Debugf("No registry has answered for %s, so its pod gets %s again", name, last)
			return last, nil
		}
	}
	if imageID, err = r.store.Pull(ctx, name, request.GetAuth()); err == nil {
		r.memory.RecordImage(pod, name, imageID)
	}
	return imageID, err
}

// refresh gives a new pod the images that a bundle has replaced, which the
// kubelet would not ask for. If they cannot be had, it gets those that are here.
func (r *runtime) refresh(ctx context.Context, uid string) error {
	if r.memory == nil {
		return nil
	}
	if err := r.awaitStore(ctx); err != nil {
		return err
	}
	for _, pod := range r.memory.Pods() {
		if string(pod.UID) != uid {
			continue
		}
		for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if c.ImagePullPolicy == corev1.PullAlways {
				continue
			}
			if err := r.store.Refresh(ctx, c.Image, c.ImagePullPolicy == corev1.PullNever); err != nil && ctx.Err() == nil {
				log.Warnf("Pod %s/%s does not get its image from the bundle: %v", pod.Namespace, pod.Name, err)
			}
		}
	}
	return ctx.Err() // the kubelet tries again, and a long download goes on
}

func (r *runtime) awaitStore(ctx context.Context) error {
	select {
	case <-r.haveStore:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
