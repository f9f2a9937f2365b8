package kubelet

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-logr/logr"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	allocations "k8s.io/kubernetes/pkg/kubelet/allocation/state"
	cpus "k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/state"
	claims "k8s.io/kubernetes/pkg/kubelet/cm/dra/state"
	memory "k8s.io/kubernetes/pkg/kubelet/cm/memorymanager/state"

	"skerry/internal/log"
)

// checkpoints are the files that the kubelet will not start with if they are
// damaged, and makes again if they are missing. Each has a test of its soundness.
var checkpoints = map[string]func(dir, name string) bool{
	"allocated_pods_state": soundAllocations,
	"actuated_pods_state":  soundAllocations,
	"cpu_manager_state": func(dir, name string) bool {
		return slices.ContainsFunc([]string{"none", "static"}, func(policy string) bool {
			_, err := cpus.NewCheckpointState(logr.Discard(), dir, name, policy, nil)
			return err == nil
		})
	},
	"memory_manager_state": func(dir, name string) bool {
		return slices.ContainsFunc([]string{"None", "Static"}, func(policy string) bool {
			_, err := memory.NewCheckpointState(logr.Discard(), dir, name, policy)
			return err == nil
		})
	},
	"dra_manager_state": func(dir, name string) bool {
		checkpointer, err := claims.NewCheckpointer(dir, name)
		if err == nil {
			_, err = checkpointer.GetOrCreate()
		}
		return err == nil
	},
	"pods/*/userns": func(dir, name string) bool {
		text, err := os.ReadFile(filepath.Join(dir, name))
		return err == nil && json.Valid(text)
	},
}

func soundAllocations(dir, name string) bool {
	_, err := allocations.NewStateCheckpoint(logr.Discard(), dir, name)
	return err == nil
}

// reclaimCheckpoints removes those that the kubelet was writing when the power
// failed. The folder of device plugins does not follow the kubelet's root.
func reclaimCheckpoints(root string) {
	for _, dir := range []string{root, deviceplugin.DevicePluginPath} {
		names, _ := fs.Glob(os.DirFS(dir), ".[0-9]*") // the pattern is valid
		for _, name := range names {
			_ = os.Remove(filepath.Join(dir, name)) // it only takes room
		}
	}
}

func removeDamagedCheckpoints(root string) error {
	for pattern, sound := range checkpoints {
		files, _ := filepath.Glob(filepath.Join(root, pattern)) // a bad pattern finds none
		for _, file := range files {
			if sound(filepath.Dir(file), filepath.Base(file)) {
				continue
			}
			log.Warnf("%s is damaged, and is made again", file)
			if err := os.Remove(file); err != nil {
				return err
			}
		}
	}
	return nil
}
