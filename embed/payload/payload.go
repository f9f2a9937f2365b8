// Package payload holds the helper programs that scripts/payload.sh builds.
// They are separate because each start of the main binary is too costly for
// something that runs once per container.
package payload

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
)

// The programs that others refer to by name.
const (
	Runc   = "runc"
	Shim   = "containerd-shim-runc-v2"
	Pause  = "pause"
	Crictl = "crictl"
)

//go:embed all:files
var files embed.FS

func sums() (string, error) {
	text, err := files.ReadFile("files/SHA256SUMS")
	if err != nil {
		return "", health.Problemf("build it with `make`", "this binary was built without its helper programs")
	}
	return string(text), nil
}

// Dir returns the folder under root that is named for this build's payload.
// Running pods keep using an earlier release's folder.
func Dir(root string) (string, error) {
	text, err := sums()
	sum := sha256.Sum256([]byte(text))
	return filepath.Join(root, hex.EncodeToString(sum[:8])), err
}

// Unpack puts the programs that a node needs in dir, replacing damaged ones.
func Unpack(dir string) error {
	text, err := sums()
	if err != nil {
		return err
	}
	if err := atomicfile.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for line := range strings.Lines(text) {
		sum, name, _ := strings.Cut(strings.TrimSpace(line), "  ")
		path := filepath.Join(dir, name)
		if name == Crictl || intact(path, sum) {
			continue
		}
		err := read(name, func(r io.Reader) error { return atomicfile.WriteFrom(path, r, 0o755) })
		if err != nil {
			return fmt.Errorf("unpacking %s: %w", name, err)
		}
	}
	return nil
}

// Exec replaces the process with a program, run from memory: it needs neither
// root nor a disk write.
func Exec(name string, args []string) error {
	if _, err := sums(); err != nil {
		return err
	}
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // MFD_EXEC came with Linux 6.3
		fd, err = unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	}
	if err != nil {
		return err
	}
	program := os.NewFile(uintptr(fd), name)
	defer program.Close()
	if err := read(name, func(r io.Reader) error { _, err := io.Copy(program, r); return err }); err != nil {
		return err
	}
	return unix.Exec(fmt.Sprintf("/proc/self/fd/%d", fd), append([]string{name}, args...), os.Environ())
}

// GatewayCRDs returns the Gateway API's definitions, as YAML.
func GatewayCRDs() (text []byte, err error) {
	err = read("gateway-api.yaml", func(r io.Reader) error {
		text, err = io.ReadAll(r)
		return err
	})
	return text, err
}

func read(name string, use func(io.Reader) error) error {
	packed, err := files.Open("files/" + name + ".zst")
	if err != nil {
		return err
	}
	defer packed.Close()
	r, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer r.Close()
	return use(r)
}

func intact(path, sum string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, f)
	return err == nil && hex.EncodeToString(hash.Sum(nil)) == sum && unix.Access(path, unix.X_OK) == nil
}
