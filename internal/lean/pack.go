package lean

import (
	"bytes"
	"crypto/sha256"
	"net/http"

	"github.com/klauspost/compress/flate"
	"k8s.io/utils/lru"
)

// window holds the last Node or two, which the next resembles. A compressor
// that kept its own state would cost the server a megabyte for each node.
const window = 8 << 10

// packer makes an answer one DEFLATE stream, in which each write can be read at once.
type packer struct {
	http.ResponseWriter
	recent []byte
}

func newPacker(w http.ResponseWriter) *packer {
	w.Header().Set(packingHeader, packing)
	return &packer{ResponseWriter: w}
}

func (p *packer) Unwrap() http.ResponseWriter { return p.ResponseWriter }

func (p *packer) Write(data []byte) (int, error) {
	if _, err := p.ResponseWriter.Write(deflate(p.recent, data)); err != nil {
		return 0, err
	}
	kept := copy(p.recent, tail(p.recent, window-len(data)))
	p.recent = append(p.recent[:kept], tail(data, window)...)
	return len(data), nil
}

// deflated has the latest results of deflate, by the hash of its arguments.
// Every node is sent the same changes, and each is compressed only once.
var deflated = lru.New(512)

func deflate(recent, data []byte) []byte {
	key := [2][sha256.Size]byte{sha256.Sum256(recent), sha256.Sum256(data)}
	if known, ok := deflated.Get(key); ok {
		return known.([]byte)
	}
	var packed bytes.Buffer
	_ = flate.StatelessDeflate(&packed, data, false, recent) // a buffer takes every write
	// A first write is most often the only one, of an answer to one node.
	if len(recent) > 0 && packed.Len() <= window/4 {
		deflated.Add(key, packed.Bytes())
	}
	return packed.Bytes()
}

func tail(data []byte, most int) []byte { return data[len(data)-min(len(data), max(most, 0)):] }

func (p *packer) end() {
	_ = flate.StatelessDeflate(p.ResponseWriter, nil, true, nil) // the node sees that the end is missing
}
