package cluster

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/harness"
)

// It takes ten minutes, the shortest life that Kubernetes gives a token. Nothing runs meanwhile.
func TestFaultsOfflineBootWithAnExpiredToken(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	const life = 10 * time.Minute
	c := harness.StartCluster(t, harness.NewHost(t))
	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge")).Host
	c.RunPod(t, withVolume(harness.PodOn("edge", "web", "serve"), "brief", corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(life.Seconds()))}},
	}}}))
	token := expectOnSite(t, edge, "web", "eyJ", "cat", "/brief/token")
	waitForCache(t, edge, map[string]int{"pods": 1, "tokens": 2})
	edge.Sync(t)
	harness.Must(t, c.PowerCut())
	cutPowerAndBoot(t, edge)

	time.Sleep(life)
	edge.StartAgent(t).Process.WaitForLog(t, harness.ReadyLine)
	expectOnSite(t, edge, "web", token, "cat", "/brief/token")
}
