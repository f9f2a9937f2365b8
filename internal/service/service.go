// Package service sets Skerry up under systemd or OpenRC, and remembers how, so
// that the next install keeps it and an uninstall undoes it.
package service

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
)

const (
	recordFile    = "/etc/skerry/service.json"
	recordVersion = 1
)

// Service is Skerry as it is installed on this machine.
type Service struct {
	Version int `json:"version"`
	// Binary is also read by install.sh, which goes by the layout of its line.
	Binary string `json:"binary"`
	// OwnsBinary is false for one from a package or a read-only image.
	OwnsBinary bool `json:"ownsBinary"`
	// Links are those that were made to the binary.
	Links []string `json:"links"`

	Init Init   `json:"init"`
	Name string `json:"name"`
	// Dir holds the unit or the init script.
	Dir string `json:"dir"`
	// Type is the unit's.
	Type string `json:"type"`
	Settings
}

// Installed returns the service, which has no name if there is none.
func Installed() (s Service, err error) {
	text, err := os.ReadFile(recordFile)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	err = json.Unmarshal(text, &s)
	if s.Version > recordVersion {
		return Service{}, health.Problemf("use the newer Skerry that wrote it", "%s has the newer format %d", recordFile, s.Version)
	}
	if err != nil || s.Name == "" {
		return Service{}, health.Problemf("remove it, and run the installer with all your settings", "%s is damaged", recordFile)
	}
	s.Env, err = readEnvironment(s.EnvFile())
	return s, err
}

// File is the unit or the init script.
func (s Service) File() string {
	if s.Init == OpenRC {
		return filepath.Join(s.Dir, s.Name)
	}
	return filepath.Join(s.Dir, s.Name+".service")
}

// EnvFile holds the variables, and with them every secret.
func (s Service) EnvFile() string {
	if s.Init == OpenRC {
		return filepath.Join(filepath.Dir(recordFile), s.Name+".env")
	}
	return s.File() + ".env"
}

// LogFile is where the log goes under OpenRC, which has no journal.
func (s Service) LogFile() string { return "/var/log/" + s.Name + ".log" }

func (s Service) rotationFile() string { return "/etc/logrotate.d/" + s.Name }

// Files lists what Write makes, the record last.
func (s Service) Files() []string {
	if s.Init == OpenRC {
		return []string{s.File(), s.EnvFile(), s.rotationFile(), recordFile}
	}
	return []string{s.File(), s.EnvFile(), recordFile}
}

func (s Service) definition(dataDir string) (text string, mode fs.FileMode) {
	if s.Init == OpenRC {
		return s.initScript(), 0o755
	}
	return s.unit(dataDir), 0o644
}

// Differs reports whether Write would change how the service runs.
func (s Service) Differs(dataDir string) bool {
	written, _ := os.ReadFile(s.File())
	env, _ := readEnvironment(s.EnvFile())
	wanted, _ := s.definition(dataDir)
	return string(written) != wanted || env.text() != s.Env.text()
}

// Write stores the service's files. The unit is last, so that whenever the power
// is cut, a unit that exists has its variables and is on record.
func (s Service) Write(dataDir string) error {
	s.Version = recordVersion
	var record strings.Builder
	encoder := json.NewEncoder(&record)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(s); err != nil {
		return err
	}
	write := func(path, text string, mode fs.FileMode) error {
		if err := atomicfile.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return atomicfile.Write(path, []byte(text), mode)
	}
	if err := write(s.EnvFile(), s.Env.text(), 0o600); err != nil {
		return err
	}
	if err := write(recordFile, record.String(), 0o600); err != nil {
		return err
	}
	if s.Init == OpenRC {
		if err := write(s.rotationFile(), s.logRotation(), 0o644); err != nil {
			return err
		}
	}
	text, mode := s.definition(dataDir)
	return write(s.File(), text, mode)
}
