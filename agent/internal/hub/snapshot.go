package hub

import (
	"bytes"
	"encoding/gob"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

// snapshot is the cache on disk. Its objects are in Kubernetes' protobuf form.
// A change that an older release would misread needs a new sealed.Version.
type snapshot struct {
	Owner       string
	Collections []savedCollection
	Remembered  map[Ref][]byte
	Pods        map[types.UID]savedPod
}

type savedCollection struct {
	Source         source
	Version, Epoch string
	EmptyList      []byte
	Objects        [][]byte
}

type savedPod struct {
	Tokens map[string][]byte
	Images map[string]string
	Status []byte
}

// Summary counts what the cache holds, by resource.
type Summary map[string]int

// capture encodes what belongs on the disk.
func (h *Hub) capture() (snapshot, Summary) {
	used, summary := h.used(), Summary{}
	wanted := func(ref Ref) bool { return used[ref] && (h.SecretsOnDisk || ref.Resource != "secrets") }
	s := snapshot{Owner: h.Owner, Remembered: map[Ref][]byte{}, Pods: map[types.UID]savedPod{}}
	for _, c := range h.collections {
		if c.emptyList == nil || c.Resource == "secrets" && !h.SecretsOnDisk || c.forPods() && !used[Ref{c.Resource, c.Namespace, c.onlyName()}] {
			continue
		}
		saved := savedCollection{Source: c.source, Version: c.version, Epoch: c.epoch, EmptyList: encode(c.emptyList)}
		for _, o := range c.objects {
			saved.Objects = append(saved.Objects, encode(o))
			summary[c.Resource]++
		}
		s.Collections = append(s.Collections, saved)
	}
	for ref, o := range h.remembered {
		if wanted(ref) {
			s.Remembered[ref] = encode(o)
			summary[ref.Resource]++
		}
	}
	for _, pod := range h.pods.objects {
		memory := h.memoryOf(pod.GetUID())
		saved := savedPod{Tokens: map[string][]byte{}, Images: maps.Clone(memory.images)}
		for key, token := range memory.tokens {
			saved.Tokens[key] = encode(token)
			summary["tokens"]++
		}
		if memory.status != nil {
			saved.Status, _ = memory.status.Marshal() // it cannot fail
		}
		s.Pods[pod.GetUID()] = saved
	}
	return s, summary
}

func (s snapshot) marshal() ([]byte, error) {
	var blob bytes.Buffer
	err := gob.NewEncoder(&blob).Encode(s)
	return blob.Bytes(), err
}

// load fills the hub from a blob: wholly, or not at all.
func (h *Hub) load(blob []byte) error {
	var s snapshot
	if err := gob.NewDecoder(bytes.NewReader(blob)).Decode(&s); err != nil || s.Owner != h.Owner {
		return err
	}
	var errs []error
	var commit []func()
	read := func(data []byte) object {
		o, err := decode(data)
		errs = append(errs, err)
		return o
	}
	for ref, data := range s.Remembered {
		o := read(data)
		commit = append(commit, func() { h.remembered[ref] = o })
	}
	for uid, saved := range s.Pods {
		memory := newPodMemory()
		maps.Copy(memory.images, saved.Images)
		for key, data := range saved.Tokens {
			memory.tokens[key] = read(data)
		}
		if saved.Status != nil {
			memory.status = &corev1.PodStatus{}
			errs = append(errs, memory.status.Unmarshal(saved.Status))
		}
		commit = append(commit, func() { h.perPod[uid] = memory })
	}
	for _, saved := range s.Collections {
		list, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), saved.EmptyList)
		errs = append(errs, err)
		var objects []object
		for _, data := range saved.Objects {
			objects = append(objects, read(data))
		}
		commit = append(commit, func() {
			c := h.collection(saved.Source)
			for _, o := range objects {
				c.objects[nameOf(o.GetNamespace(), o.GetName())] = o
			}
			// Only a list tells when the pods are up to date.
			if c != h.pods {
				c.version, c.epoch = saved.Version, saved.Epoch
			}
			c.markListed(list, nil)
		})
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for _, step := range commit {
		step()
	}
	for _, c := range slices.Concat([]*collection{h.pods}, slices.Collect(maps.Values(h.collections))) {
		for name := range c.objects {
			h.show(c, name)
		}
	}
	return nil
}
