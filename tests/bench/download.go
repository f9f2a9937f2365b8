package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// weighDownload compresses a release's binary as scripts/release.sh does. That takes
// minutes, so the result is kept.
func (t *trial) weighDownload(ctx context.Context) error {
	binary := filepath.Join(".cache/release", runtime.GOARCH, "skerry")
	hash, err := hashFile(binary)
	if err != nil {
		return fmt.Errorf("%w; `make bench` builds it", err)
	}
	kept := filepath.Join(".cache/bench", hash[:12]+".xz")
	if _, err := os.Stat(kept); err != nil {
		script := `mkdir -p "${1%/*}" && xz -9 --threads=1 --check=crc32 <"$0" >"$1.new" && mv "$1.new" "$1"`
		if out, err := exec.CommandContext(ctx, "sh", "-c", script, binary, kept).CombinedOutput(); err != nil {
			return fmt.Errorf("compress the binary: %w: %s", err, out)
		}
	}
	info, err := os.Stat(kept)
	if err == nil {
		t.record(download, float64(info.Size())/1e6)
	}
	return err
}

func hashFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}
