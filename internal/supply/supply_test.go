package supply

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

func named(t testing.TB, text string) reference.Named {
	name, err := reference.ParseDockerRef(text)
	if err != nil {
		t.Fatal(err)
	}
	return name
}

func TestASummaryMissesNothingAndSeldomErrs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{1, 15, 16, 60, 128, 2000} {
		var images []Shared
		for i := range count {
			images = append(images, Shared{named(t, fmt.Sprint("a.test/app:", i)), Origin(1 + random.IntN(4))})
		}
		summary := Summarize(images)
		for _, image := range images {
			if has, imported := summary.Claims(image.Name); !has || image.Origin == Imported && !imported {
				t.Fatalf("of %d, %v is missed", count, image)
			}
		}
		random.Shuffle(count, func(i, j int) { images[i], images[j] = images[j], images[i] })
		if Summarize(images) != summary || len(summary) > 258 {
			t.Errorf("the summary of %d has %d bytes, or depends on their order", count, len(summary))
		}
		wrong := 0
		for i := range 1000 {
			if has, _ := summary.Claims(named(t, fmt.Sprint("b.test/app:", i))); has {
				wrong++
			}
		}
		if count <= 128 && wrong > 30 {
			t.Errorf("the summary of %d claims %d of 1000 others", count, wrong)
		}
		if has, _ := ("2" + summary[1:]).Claims(images[0].Name); has {
			t.Error("a summary of a newer format was used")
		}
	}
}

func FuzzWhatANodeSays(f *testing.F) {
	blob := digest.FromString("a")
	tagged, pinned := named(f, "app:1"), named(f, "app@"+blob.String())
	f.Add(string(Summarize([]Shared{{tagged, Imported}})))
	f.Add("1:")
	for _, d := range []digest.Digest{blob, digest.FromString("b"), "sha256:../x"} {
		f.Add(fmt.Sprintf(`{"target":{"digest":%q,"size":1,"urls":["x"],"annotations":{"a":"b"}},"origin":1}`, d))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if has, imported := Summary(text).Claims(tagged); imported && !has {
			t.Error("it has imported what it does not have")
		}
		offer, err := readOffer(strings.NewReader(text), pinned)
		if err == nil && (offer.Target.Digest != blob || offer.Target.URLs != nil || offer.Target.Annotations != nil) {
			t.Errorf("accepted %+v", offer)
		}
	})
}

// stuck sends nothing until its pipe is closed.
type stuck struct {
	Supplier
	content io.Reader
}

func (s stuck) Open(context.Context, reference.Named, digest.Digest, int64) (io.ReadCloser, error) {
	return io.NopCloser(s.content), nil
}

type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	d.ServeHTTP(w, r)
	return w.Result(), nil
}

func TestUploadsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		content, end := io.Pipe()
		remote, name := Remote{Blobs: direct{Handler(stuck{content: content}, 2)}}, named(t, "app:1")
		results := make(chan error)
		download := func() {
			_, err := remote.Open(t.Context(), name, digest.FromString("a"), 0)
			results <- err
		}
		for range 3 {
			go download()
		}
		if err := <-results; !errors.Is(err, ErrBusy) {
			t.Errorf("the third download gave: %v", err)
		}
		go download()
		end.Close()
		if err := errors.Join(<-results, <-results, <-results); err != nil {
			t.Errorf("once turns were free: %v", err)
		}
	})
}
