package images

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/distribution/reference"

	"skerry/internal/log"
	"skerry/internal/supply"
)

// Node is another node.
type Node struct {
	supply.Supplier
	Name string
}

// answer is what a node said of an image.
type answer struct {
	Node
	offer supply.Offer
	err   error
}

// answers asks nodes at once. Only an import is passed on before all have answered.
func answers(ctx context.Context, name reference.Named, nodes []Node, known ...answer) iter.Seq[answer] {
	return func(yield func(answer) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		arrived := make(chan answer, len(nodes))
		for _, node := range nodes {
			go func() {
				offer, err := node.Offer(ctx, name)
				arrived <- answer{node, offer, err}
			}()
		}
		rest := slices.Clone(known)
		for range nodes {
			if a := <-arrived; a.offer.Origin != supply.Imported {
				rest = append(rest, a)
			} else if !yield(a) {
				return
			}
		}
		slices.SortStableFunc(rest, func(a, b answer) int { return int(a.offer.Origin - b.offer.Origin) })
		for _, a := range rest {
			if !yield(a) {
				return
			}
		}
	}
}

var errNoNode = errors.New("no other node shares it")

// pullFromNodes takes the best offer of an image whose origin is no worse than worst.
func (s *Store) pullFromNodes(ctx context.Context, name reference.Named, worst supply.Origin) (image, error) {
	own, _ := s.Offer(ctx, name) // then it has none
	var known []answer
	switch own.Origin {
	case supply.Imported:
		if img, err := s.find(ctx, name); err == nil {
			return img, nil
		}
	case supply.Copied:
		known = append(known, answer{Node: Node{s, "itself"}, offer: own})
	}
	have, _ := s.opts.Client.ImageService().Get(ctx, name.String()) // likewise
	likely, others := s.opts.Nodes(name)
	var failures []error
	for _, round := range []iter.Seq[answer]{answers(ctx, name, likely, known...), answers(ctx, name, others)} {
		for a := range round {
			// Nothing says that what a registry once told another node is newer than what is here.
			stale := a.offer.Origin >= supply.Public && have.Name != "" && have.Target.Digest != a.offer.Target.Digest
			if errors.Is(a.err, supply.ErrNotFound) || a.offer.Origin > worst || stale {
				continue
			}
			var img image
			if a.err == nil {
				img, a.err = s.take(ctx, name, a, a.offer, func(img image) error { return s.register(ctx, img, nil) })
			}
			if a.err == nil {
				if img.target.Digest != have.Target.Digest {
					log.Infof("Pulled %s from node %s", name, a.Name)
				}
				return img, nil
			}
			if ctx.Err() != nil {
				return image{}, ctx.Err()
			}
			failures = append(failures, fmt.Errorf("node %s: %w", a.Name, a.err))
		}
	}
	if len(failures) == 0 {
		return image{}, errNoNode
	}
	return image{}, errors.Join(failures...)
}
