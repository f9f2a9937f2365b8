package leases

import (
	"encoding/json"
	"testing"
)

func FuzzDamagedLeases(f *testing.F) {
	f.Add([]byte(`{"version":1,"leases":[{"host":2,"pod":"a","sandbox":"b"},{"host":3,"pod":"c"},{"host":9,"pod":"new"}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		const size = 8
		var d document
		if json.Unmarshal(text, &d) != nil {
			return
		}
		if host, err := d.Leases.acquire("new", "sandbox", size, func(lease) bool { return false }); err != nil || host < firstHost || host >= size-1 {
			t.Errorf("got host %d and %v", host, err)
		}
	})
}
