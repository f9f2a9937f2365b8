package peers

import (
	"fmt"
	"testing"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/gossip"
	"skerry/internal/supply"
	"skerry/internal/wire"
)

func TestHoldersAreFoundAmongMany(t *testing.T) {
	name, err := reference.ParseDockerRef("app:1")
	if err != nil {
		t.Fatal(err)
	}
	summary := func(origin supply.Origin) string {
		return string(supply.Summarize([]supply.Shared{{Name: name, Origin: origin}}))
	}
	var nodes []*corev1.Node
	for i := range 500 {
		nodes = append(nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i)}})
		if i < 100 {
			nodes[i].Annotations = map[string]string{wire.ImagesAnnotation: summary(supply.Copied)}
		}
	}
	check := func(importer string, heard ...gossip.Peer) {
		t.Helper()
		likely, guessed := Holders(name, nodes, heard)
		if len(likely) != 1+mostLikely || len(guessed) != mostGuessed || likely[0].Name != importer {
			t.Errorf("%d likely and %d guessed; want node %s first", len(likely), len(guessed), importer)
		}
	}
	check("300", gossip.Peer{Name: "300", Hints: gossip.Hints{Images: summary(supply.Imported)}})
	nodes[400].Annotations = map[string]string{wire.ImagesAnnotation: summary(supply.Imported)}
	check("400")
}
