package host

import (
	"context"
	"strings"
)

// StopPodSlices removes the units that the kubelet has had systemd make, unless a
// process is still in one: that would be another kubelet's pod.
func StopPodSlices(ctx context.Context) error {
	const slice = "kubepods.slice"
	if fsys := rootFS(); !systemd(fsys) || !strings.Contains(read(fsys, cgroupRoot+"/"+slice+"/cgroup.events"), "populated 0") {
		return nil
	}
	_, err := Output(ctx, "systemctl", "stop", slice) // and so all slices within it
	return err
}
