package health

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

// Probe returns a check that url answers 200. Of a Kubernetes health page it
// keeps the failed lines.
func Probe(client *http.Client, url string) func(context.Context) error {
	return func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(io.LimitReader(resp.Body, 16<<10))
		if resp.StatusCode == http.StatusOK {
			return nil
		}
		var failed []string
		for line := range strings.Lines(string(body)) {
			if check, ok := strings.CutPrefix(line, "[-]"); ok {
				name, _, _ := strings.Cut(check, " ")
				failed = append(failed, name)
			}
		}
		if len(failed) > 0 {
			return fmt.Errorf("these checks fail: %s", strings.Join(failed, ", "))
		}
		return fmt.Errorf("%s answers %s", url, resp.Status)
	}
}

// ProbeLocal is Probe for a listener that users may move, or turn off with an
// empty or zero port. One that is off, or not on loopback, passes.
func ProbeLocal(client *http.Client, scheme, bound, port, path string) func(context.Context) error {
	if port == "" || port == "0" || !slices.Contains([]string{"127.0.0.1", "0.0.0.0", "::", ""}, bound) {
		return func(context.Context) error { return nil }
	}
	return Probe(client, scheme+"://127.0.0.1:"+port+path)
}
