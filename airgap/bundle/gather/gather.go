// Package gather makes a bundle from what an operator names, and from the
// charts and images that those things use in turn.
package gather

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/plugins/content/local" //nolint:depguard // a folder of blobs, with no daemon in it
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/airgap/bundle"
	"skerry/airgap/registries"
	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/helmjob"
	"skerry/internal/log"
	"skerry/internal/progress"
	"skerry/internal/release"
	"skerry/internal/signing"
)

// Helm is what is needed of Helm, which only the command links.
type Helm interface {
	// Package returns a chart as a .tgz, and its NAME-VERSION.
	Package(helmjob.Job) (archive []byte, stem string, err error)
	// Render returns the YAML of a release.
	Render(context.Context, helmjob.Job) (string, error)
}

// Options are the flags of `skerry bundle create`, and its means.
type Options struct {
	// Architectures default to those of the binaries that are given as files, or else this machine's.
	Architectures []string
	Binaries      []string
	Manifests     []string
	// Values are for the Charts that no HelmChart in Manifests uses.
	Charts, Values []string

	Images, ImageLists, ImageArchives []string
	// SkipImages are patterns, in which * stands for any text.
	SkipImages []string
	// PartialImages admits an image that has only some of the architectures.
	PartialImages bool

	// Since is the path of the bundle on which a delta builds.
	Since string

	Signer *signing.Signer
	// Trusted are the keys that may have signed a release folder.
	Trusted    signing.Keys
	Registries *registries.Config
	Helm       Helm
	// Installer is the script that goes with the binaries.
	Installer string
	// Scratch is an empty folder with room for all content.
	Scratch string
}

type gatherer struct {
	Options
	draft *bundle.Draft
	store content.Store
	// wanted has the images to carry, each with the first place that names it.
	wanted map[string]string
	// archived has the images that archives brought.
	archived map[string][]ocispec.Descriptor
}

// Create writes a bundle to file.
func Create(ctx context.Context, file string, o Options) error {
	defer progress.Show("")
	if err := checkTarget(file, o.Since); err != nil {
		return err
	}
	var base *bundle.Bundle
	var err error
	if o.Since != "" {
		// It need not be verified: a false one makes a delta that is refused.
		if base, err = bundle.Open(o.Since); err != nil {
			return err
		}
		defer base.Close()
	}
	g := &gatherer{Options: o, draft: bundle.NewDraft(o.Scratch, base), wanted: map[string]string{}, archived: map[string][]ocispec.Descriptor{}}
	if g.store, err = local.NewStore(o.Scratch); err != nil {
		return err
	}
	// The steps most likely to find a mistake, and quickest, come first.
	for _, step := range []func(context.Context) error{g.chooseArchitectures, g.wantNamedImages, g.addManifestsAndCharts, g.addBinaries, g.addImages} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	entries := g.draft.Entries
	if len(entries) == 0 {
		return health.Problemf("give --manifest, --chart, --image, --image-archive or --binary", "the bundle would be empty")
	}
	if len(entries.Of(depot.Image))+len(entries.Of(depot.Binary)) > 0 {
		g.draft.Architectures = g.architectures()
	}
	return g.draft.Write(ctx, file, o.Signer)
}

func warnf(format string, args ...any) {
	progress.Show("")
	log.Warnf(format, args...)
}

// checkTarget keeps a slip on the command line from replacing an input.
func checkTarget(file, since string) error {
	if _, err := os.Stat(filepath.Dir(file) + "/"); err != nil {
		return health.Problemf("make the folder first", "cannot write %s: %w", file, err)
	}
	target, err := os.Stat(file)
	if err != nil {
		return nil
	}
	if base, err := os.Stat(since); err == nil && os.SameFile(base, target) {
		return health.Problemf("give the delta a name of its own", "%s is the base of the delta", file)
	}
	if !bundle.Is(file) && (target.Size() > 0 || !target.Mode().IsRegular()) {
		return health.Problemf("give the new bundle another name", "%s exists, and is not a bundle", file)
	}
	return nil
}

func (g *gatherer) chooseArchitectures(context.Context) error {
	chosen := map[string]bool{}
	for _, name := range g.Architectures {
		arch, err := release.ParseArch(strings.TrimPrefix(strings.TrimSpace(name), "linux/"))
		if err != nil {
			return fmt.Errorf("--arch: %w", err)
		}
		chosen[arch] = true
	}
	g.Architectures = slices.Sorted(maps.Keys(chosen))
	return nil
}

// architectures are the chosen ones, or else this machine's.
func (g *gatherer) architectures() []string {
	if len(g.Architectures) == 0 {
		return []string{release.Here()}
	}
	return g.Architectures
}
