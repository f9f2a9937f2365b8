package lean

import (
	"bytes"
	"compress/flate"
	"fmt"
	"io"
	"net/http/httptest"
	"testing"
)

func TestWatchesShareCompressionWheneverTheyBegan(t *testing.T) {
	var events [][]byte
	for i := range 40 {
		events = append(events, bytes.Repeat(fmt.Append(nil, "node ", i%7, " of ", i), 100+i))
	}
	deflated.Clear()
	const watches = 10
	for first := range watches {
		answer := httptest.NewRecorder()
		p := newPacker(answer)
		for _, event := range events[first:] {
			_, err := p.Write(event)
			must(t, err)
		}
		p.end()
		got, err := io.ReadAll(flate.NewReader(answer.Body))
		if must(t, err); !bytes.Equal(got, bytes.Join(events[first:], nil)) {
			t.Errorf("the watch from event %d arrived changed", first)
		}
	}
	// Each has its own history only until its window is full.
	if most := len(events) + watches*window/len(events[0]); deflated.Len() == 0 || deflated.Len() > most {
		t.Errorf("%d results are kept, want from 1 to %d", deflated.Len(), most)
	}
}
