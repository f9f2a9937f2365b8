package images

import (
	"path/filepath"
	"slices"
	"strings"
)

func extension(name string) string { return strings.ToLower(filepath.Ext(name)) }

// isTemporary recognises what editors, browsers and copying tools leave about.
func isTemporary(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") || strings.HasSuffix(name, "~") || name == "lost+found" ||
		slices.Contains([]string{".swp", ".tmp", ".bak", ".part", ".partial", ".filepart", ".crdownload"}, extension(name))
}

func isList(name string) bool { return extension(name) == ".txt" }

// hasArchiveName reports whether a file was meant to be an archive. Others are
// tried too, but a README or a checksum file is no fault.
func hasArchiveName(name string) bool {
	return slices.Contains([]string{".tar", ".oci", ".gz", ".tgz", ".zst", ".zstd", ".tzst", ".bz2", ".tbz", ".tbz2", ".lz4", ".xz", ".txz", ".zip"}, extension(name))
}

// archiveStem turns app.oci.tar.gz into app.
func archiveStem(name string) string {
	for hasArchiveName(name) {
		name = strings.TrimSuffix(name, filepath.Ext(name))
	}
	return name
}
