package agent

import (
	"context"
	"time"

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
	select {
	case <-r.haveStore:
	case <-ctx.Done():
		return "", ctx.Err()
	}
	name, pod := request.GetImage().GetImage(), types.UID(request.GetSandboxConfig().GetMetadata().GetUid())
	if last := r.memory.RecordedImage(pod, name); last != "" && r.store.Has(ctx, last) {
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
