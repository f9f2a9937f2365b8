package standin

import (
	"net/http"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"skerry/tests/harness"
)

// Alias serves the image that was added as ref under another name too.
func (r *Registry) Alias(t testing.TB, ref, alias string) {
	t.Helper()
	official, err := name.NewTag(ref)
	harness.Must(t, err)
	local, err := name.NewTag(r.address+"/"+official.RepositoryStr()+":"+official.TagStr(), name.Insecure)
	harness.Must(t, err)
	transport := &http.Transport{DialContext: r.host.DialContext, DisableKeepAlives: true}
	image, err := remote.Image(local, remote.WithContext(t.Context()), remote.WithTransport(transport))
	harness.Must(t, err)
	r.push(t, alias, image)
}
