package signing

import (
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"skerry/internal/paths"
	"skerry/internal/version"
)

// Trusted returns the keys that this machine trusts: its own folder's, those
// that its server gave it, and the release key. A bad one keeps no other out.
func Trusted(fromServer []string) (keys Keys, problems error) {
	keys, problems = InFolder(paths.TrustedKeys)
	for _, text := range fromServer {
		given, err := ParseKeys("the server", []byte(text))
		keys, problems = append(keys, given...), errors.Join(problems, err)
	}
	der, _ := base64.StdEncoding.DecodeString(version.ReleaseKey())
	if key, err := parseKey("the release key", der); err == nil {
		keys = append(keys, key)
	}
	return keys, problems
}

// InFolder reads every file but hidden ones and editors' backups, which may
// hold a key that was taken out.
func InFolder(dir string) (keys Keys, problems error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		name := entry.Name()
		if strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || strings.HasSuffix(name, "~") || filepath.Ext(name) == ".bak" {
			continue
		}
		found, err := LoadKeys(filepath.Join(dir, name))
		keys, problems = append(keys, found...), errors.Join(problems, err)
	}
	return keys, problems
}
