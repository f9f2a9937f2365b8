package lean

import (
	"net/http"
	"slices"

	"github.com/klauspost/compress/flate"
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
	w.Header().Set(packingHeader, "deflate")
	return &packer{ResponseWriter: w}
}

func (p *packer) Unwrap() http.ResponseWriter { return p.ResponseWriter }

func (p *packer) Write(data []byte) (int, error) {
	if err := flate.StatelessDeflate(p.ResponseWriter, data, false, p.recent); err != nil {
		return 0, err
	}
	p.recent = slices.Concat(tail(p.recent, window-len(data)), tail(data, window))
	return len(data), nil
}

func tail(data []byte, most int) []byte { return data[len(data)-min(len(data), max(most, 0)):] }

func (p *packer) end() {
	_ = flate.StatelessDeflate(p.ResponseWriter, nil, true, nil) // the node sees that the end is missing
}
