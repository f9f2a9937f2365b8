// Package leases keeps which pod has which address.
package leases

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"skerry/internal/atomicfile"
)

const version = 1

// Store is the leases of one node.
type Store struct {
	// File outlives a boot.
	File string `json:"file"`
	// RunDir does not. It has the leases of the sandboxes that really exist,
	// which no damage to File may hand out again.
	RunDir string `json:"runDir"`
}

type document struct {
	Version int   `json:"version"`
	Leases  table `json:"leases"`
}

// Acquire returns the pod's host number in a subnet of size addresses.
func (s Store) Acquire(pod, sandbox string, size int) (host int, err error) {
	err = s.update(func(all, running *table) (err error) {
		host, err = all.acquire(pod, sandbox, size, func(l lease) bool { return slices.Contains(*running, l) })
		*running = append(slices.DeleteFunc(*running, func(l lease) bool { return l.Pod == pod }), lease{host, pod, sandbox})
		return err
	})
	return host, err
}

// Release marks a sandbox as gone.
func (s Store) Release(sandbox string) error {
	return s.update(func(all, running *table) error {
		all.release(sandbox)
		*running = slices.DeleteFunc(*running, func(l lease) bool { return l.Sandbox == sandbox })
		return nil
	})
}

func (s Store) update(change func(all, running *table) error) error {
	if err := os.MkdirAll(s.RunDir, 0o700); err != nil {
		return err
	}
	lock, err := os.Open(s.RunDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	runFile := filepath.Join(s.RunDir, "running.json")
	all, errAll := read(s.File)
	running, errRunning := read(runFile)
	if err := errors.Join(errAll, errRunning); err != nil {
		return err
	}
	for _, l := range running {
		if !slices.Contains(all, l) {
			all = append(slices.DeleteFunc(all, func(old lease) bool { return old.Host == l.Host || old.Pod == l.Pod }), l)
		}
	}
	if err := change(&all, &running); err != nil {
		return err
	}
	// On a full disk pods must still start and stop; the next change catches up.
	_ = write(s.File, all)
	return write(runFile, running)
}

// read takes a missing or damaged file for an empty one.
func read(path string) (table, error) {
	var d document
	text, _ := os.ReadFile(path)
	err := json.Unmarshal(text, &d)
	if d.Version > version {
		return nil, fmt.Errorf("%s is from a newer Skerry. Fix: run that release, or remove the file", path)
	}
	if err != nil {
		d.Leases = nil
	}
	return d.Leases, nil
}

func write(path string, leases table) error {
	text, err := json.Marshal(document{version, leases})
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, 0o600)
}
