package flannel

import (
	"errors"
	"io/fs"
	"os"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"skerry/internal/atomicfile"
)

// ensureKey makes the node's WireGuard key, and replaces a damaged one: peers
// learn the new one from the Node. Flannel would write it without a sync, and
// fail for ever on the empty file that a power cut can leave.
func ensureKey(path string) error {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := wgtypes.ParseKey(string(text)); err == nil {
		return nil
	}
	key, err := wgtypes.GeneratePrivateKey()
	if err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(key.String()), 0o600)
}
