package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const resultsVersion = 1

// results are saved with every sample, and later runs add to them.
type results struct {
	Version int                 `json:"version"`
	Machine string              `json:"machine"`
	Method  string              `json:"method"`
	Jobs    map[string]*outcome `json:"jobs"`

	mu     sync.Mutex // guards Jobs and the files while jobs run
	dir    string
	method method
}

// An outcome is what the latest run of a job found.
type outcome struct {
	Column string `json:"column"`
	// Binary is the SHA-256 of Skerry's binary at the time.
	Binary   string                `json:"binary"`
	Began    time.Time             `json:"began"`
	Software string                `json:"software,omitempty"`
	Samples  map[measure][]float64 `json:"samples"`
	// Processes has the idle memory of each program, in MiB.
	Processes map[string]float64 `json:"processes,omitempty"`
	Error     string             `json:"error,omitempty"`
}

func openResults(dir string, m method) (*results, error) {
	machine, err := describeMachine()
	if err != nil {
		return nil, err
	}
	r := &results{Version: resultsVersion, Machine: machine, Method: m.String(), Jobs: map[string]*outcome{}, dir: dir, method: m}
	file := filepath.Join(dir, "results.json")
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return r, os.MkdirAll(dir, 0o755)
	}
	if err == nil {
		err = json.Unmarshal(text, r)
	}
	if err == nil && (r.Version != resultsVersion || r.Machine != machine || r.Method != m.String()) {
		err = errors.New("it is of another version, machine or method")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot add to %s: %w; choose another folder with -out", file, err)
	}
	return r, nil
}

func (r *results) update(job string, change func(*outcome)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Jobs[job] == nil {
		r.Jobs[job] = new(outcome)
	}
	change(r.Jobs[job])
	if err := r.save(); err != nil {
		log.Printf("Saving the results so far: %v", err) // the last save reports it too
	}
}

func (r *results) save() error {
	raw, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	for name, text := range map[string]string{"results.json": string(raw) + "\n", "tables.md": r.tables(), "performance.svg": r.plot()} {
		// A sync here would hold up the disks under test.
		file := filepath.Join(r.dir, name)
		if err := os.WriteFile(file+".new", []byte(text), 0o644); err != nil {
			return err
		}
		if err := os.Rename(file+".new", file); err != nil {
			return err
		}
	}
	return nil
}

func (r *results) figure(column string, m measure) (value float64, measured bool) {
	for _, o := range r.Jobs {
		if o.Column == column && o.Error == "" && len(o.Samples[m]) > 0 {
			return median(o.Samples[m]), true
		}
	}
	return 0, false
}

func median(values []float64) float64 {
	values = slices.Sorted(slices.Values(values))
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
