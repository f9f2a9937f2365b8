package agent

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/agent/internal/volumes"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/wire"
)

func (n *node) volumes() volumes.Records { return volumes.Records(n.DataDir.Join("agent", "volumes")) }

// prepareVolume is called as the kubelet reads a volume to mount it, which it repeats until it can.
func (n *node) prepareVolume(volume *corev1.PersistentVolume) {
	if volume.Labels[wire.VolumeLabel] == "" || volume.Spec.Local == nil {
		return
	}
	var failure error
	if err := n.volumes().Make(wire.Volume{Name: volume.Name, Path: volume.Spec.Local.Path}); err != nil {
		failure = health.Problemf("check its disk, and --default-local-storage-path", "cannot make a volume's folder: %w", err)
	}
	if last := n.volumeFailure.Swap(&failure); failure != nil && (last == nil || *last == nil) {
		log.Warnf("%v", failure)
	}
}

// deleteVolumes does what the node's document asks, and tells the server through its Node.
func (n *node) deleteVolumes(ctx context.Context, report func(error)) error {
	wake := supervise.NewTrigger()
	synced := wake.Follow(n.documents.Informer(), n.nodes.Informer())
	if report(nil); !synced(ctx) {
		return nil
	}
	return supervise.Reconcile(ctx, wake, time.Hour, health.WarnIfLasting(report), func(ctx context.Context) error {
		self, err := n.nodes.Lister().Get(n.Node.Name)
		if err != nil {
			return nil //nolint:nilerr // it wakes us as it registers
		}
		doomed, err := n.doomedVolumes(ctx)
		if err != nil {
			return err
		}
		var gone []string
		for _, volume := range doomed {
			if failed := n.volumes().Delete(volume); failed != nil {
				err = errors.Join(err, failed)
			} else {
				gone = append(gone, volume.Name)
			}
		}
		return errors.Join(err, n.annotate(ctx, self, wire.DeletedVolumesAnnotation, strings.Join(gone, ",")))
	})
}

// doomedVolumes goes by the server's word of now. A watch that catches up also
// shows requests that were withdrawn, as when someone has set Retain since.
func (n *node) doomedVolumes(ctx context.Context) ([]wire.Volume, error) {
	document, err := n.documents.Lister().ConfigMaps(wire.SystemNamespace).Get(wire.DocumentName(wire.VolumesDocument, n.Node.Name))
	if err == nil {
		document, err = n.client.CoreV1().ConfigMaps(wire.SystemNamespace).Get(ctx, document.Name, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return wire.ReadDocument[[]wire.Volume](document)
}
