package supply

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"strings"

	"github.com/distribution/reference"
)

// Summary is a Bloom filter of the images that a node shares, small enough to
// gossip. It tells whom to ask, and may claim an image that is not there.
type Summary string

const (
	summaryPrefix = "1:" // the format's version
	// The size goes in steps, so that it seldom changes.
	summaryStep, maxSummaryBytes = 24, 192
	bitsPerKey, hashesPerKey     = 12, 4
)

// Shared is an image that a node shares.
type Shared struct {
	Name   reference.Named
	Origin Origin
}

// key stands for all digests of a repository at once.
func key(name reference.Named, imported bool) string {
	text := name.String()
	if _, byDigest := name.(reference.Digested); byDigest {
		text = name.Name()
	}
	if imported {
		return text + " imported"
	}
	return text
}

func bits(key string, size int) (places [hashesPerKey]uint32) {
	sum := sha256.Sum256([]byte(key))
	for i := range places {
		places[i] = binary.BigEndian.Uint32(sum[4*i:]) % uint32(8*size)
	}
	return places
}

// Summarize returns the same Summary for the same images in any order.
func Summarize(images []Shared) Summary {
	keys := map[string]bool{}
	for _, image := range images {
		keys[key(image.Name, image.Origin == Imported)] = true
	}
	if len(keys) == 0 {
		return ""
	}
	filter := make([]byte, min((len(keys)*bitsPerKey/8/summaryStep+1)*summaryStep, maxSummaryBytes))
	for key := range keys {
		for _, bit := range bits(key, len(filter)) {
			filter[bit/8] |= 1 << (bit % 8)
		}
	}
	return Summary(summaryPrefix + base64.RawStdEncoding.EncodeToString(filter))
}

// Claims reports whether the node may have an image, and may have imported it itself.
func (s Summary) Claims(name reference.Named) (has, imported bool) {
	text, known := strings.CutPrefix(string(s), summaryPrefix)
	if !known || len(text) > base64.RawStdEncoding.EncodedLen(maxSummaryBytes) {
		return false, false
	}
	filter, err := base64.RawStdEncoding.DecodeString(text)
	if err != nil || len(filter) == 0 {
		return false, false
	}
	holds := func(key string) bool {
		for _, bit := range bits(key, len(filter)) {
			if filter[bit/8]&(1<<(bit%8)) == 0 {
				return false
			}
		}
		return true
	}
	imported = holds(key(name, true))
	return imported || holds(key(name, false)), imported
}
