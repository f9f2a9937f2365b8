package leases

import (
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
)

// In a subnet with little room to spare, pods come, go, restart and reboot.
func TestPodsKeepTheirAddressesAndShareNone(t *testing.T) {
	const size, most = 16, 8
	random := rand.New(rand.NewPCG(1, 2))
	dir := t.TempDir()
	s := Store{File: filepath.Join(dir, "leases.json"), RunDir: filepath.Join(dir, "run")}
	hosts, sandboxes, serial := map[string]int{}, map[string]string{}, 0
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	start := func(pod string) {
		serial++
		sandboxes[pod] = "sandbox" + strconv.Itoa(serial)
		host, err := s.Acquire(pod, sandboxes[pod], size)
		must(err)
		if old, had := hosts[pod]; had && host != old || !had && slices.Contains(slices.Collect(maps.Values(hosts)), host) || host < 2 || host > size-2 {
			t.Fatalf("%s got %d beside %v", pod, host, hosts)
		}
		hosts[pod] = host
	}
	for step := range 150 {
		pods := slices.Sorted(maps.Keys(hosts))
		random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
		switch choice := random.IntN(10); {
		case choice < 5 && len(pods) < most || len(pods) == 0:
			start("pod" + strconv.Itoa(step))
		case choice < 8:
			must(s.Release(sandboxes[pods[0]]))
			delete(hosts, pods[0])
		case choice == 8:
			must(os.WriteFile(s.File, []byte("damaged"), 0o600))
			start(pods[0])
		default:
			must(os.RemoveAll(s.RunDir))
			start("early" + strconv.Itoa(step)) // before the old ones are back
			must(s.Release(sandboxes["early"+strconv.Itoa(step)]))
			delete(hosts, "early"+strconv.Itoa(step))
			for _, pod := range pods {
				must(s.Release(sandboxes[pod]))
				start(pod)
			}
		}
	}
}

func TestAFullSubnetIsRefused(t *testing.T) {
	var leases table
	for i := range 6 {
		if _, err := leases.acquire(strconv.Itoa(i), "s"+strconv.Itoa(i), 8, func(lease) bool { return true }); (err != nil) != (i == 5) {
			t.Errorf("pod %d: %v", i, err)
		}
	}
}
