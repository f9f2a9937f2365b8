package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"skerry/airgap/bundle/gather"
	"skerry/airgap/registries"
	"skerry/embed/helm"
	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/signing"
	"skerry/scripts"
)

func bundleKeygenCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "keygen [NAME]", Short: "Make NAME.key, which signs bundles, and NAME.pub, which nodes trust", Args: cobra.MaximumNArgs(1)}
	show := outputFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		name := strings.TrimSuffix(append(args, "operator")[0], ".key")
		private, public := name+".key", name+".pub"
		if strings.HasPrefix(filepath.Base(public), ".") {
			return health.Problemf("give a name such as operator", "%s would be hidden, and nodes would ignore it", public)
		}
		for _, path := range []string{private, public} {
			if _, err := os.Lstat(path); err == nil {
				return health.Problemf("give another name", "%s exists, and a key that is replaced is lost", path)
			}
		}
		signer, err := signing.NewSigner()
		if err == nil {
			err = atomicfile.Write(private, signer.PEM(), 0o600)
		}
		if err == nil {
			err = atomicfile.Write(public, signer.Public().PEM(), 0o644)
		}
		if err != nil {
			return err
		}
		return show(map[string]string{"id": signer.Public().ID(), "privateKey": private, "publicKey": public}, func(w io.Writer) {
			fmt.Fprintf(w, "Made key %s. Keep %s secret, and put %s in %s on the servers\n", signer.Public().ID(), private, public, paths.TrustedKeys)
		})
	}
	return cmd
}

func bundleCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create FILE", Short: "Make a signed bundle, with the charts and images that its manifests use", Args: cobra.ExactArgs(1),
		Example: "  skerry bundle create shop.tar --key operator.key --arch amd64,arm64 -f manifests/ --binary release/",
	}
	o, flags := gather.Options{Installer: scripts.Install}, cmd.Flags()
	keyFile := flags.String("key", "operator.key", "Private key, from skerry bundle keygen")
	flags.StringSliceVar(&o.Architectures, "arch", nil, "amd64, arm64 or armv7; the default is the binaries', or this machine's")
	flags.StringArrayVar(&o.Binaries, "binary", nil, "Skerry binary, plain or .xz, or the folder or URL of a release")
	flags.StringArrayVarP(&o.Manifests, "manifest", "f", nil, "Manifest, or a folder of them")
	flags.StringArrayVar(&o.Charts, "chart", nil, "Helm chart: a .tgz, a folder, a URL or oci://HOST/NAME:VERSION")
	flags.StringArrayVar(&o.Values, "values", nil, "Values with which to find the images of a --chart that no HelmChart uses")
	flags.StringSliceVar(&o.Images, "image", nil, "Name of a further image")
	flags.StringArrayVar(&o.ImageLists, "image-list", nil, "File with the name of an image on each line")
	flags.StringArrayVar(&o.ImageArchives, "image-archive", nil, "Docker or OCI archive, whose images are taken in place of a registry's")
	flags.StringSliceVar(&o.SkipImages, "skip-image", nil, "Image to leave out; * stands for any text")
	flags.BoolVar(&o.PartialImages, "partial-images", false, "Accept images that are built for only some of the architectures")
	flags.StringVar(&o.Since, "since", "", "Make a delta, which leaves out what this earlier bundle has")
	registriesFile := flags.String("private-registry", paths.RegistriesFile, "Mirrors, logins and CAs of registries")
	show := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if o.Signer, err = signing.LoadSigner(*keyFile); errors.Is(err, fs.ErrNotExist) {
			return health.Problemf("name it with --key, or make one with `skerry bundle keygen`", "there is no key at %s", *keyFile)
		} else if err != nil {
			return err
		}
		if o.Registries, err = loadRegistries(*registriesFile, flags.Changed("private-registry")); err != nil {
			return err
		}
		o.Trusted, _ = signing.Trusted(nil) // one that cannot be read matters only if it has signed a release folder
		// /tmp is often in memory.
		if o.Scratch, err = os.MkdirTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "skerry-bundle"); err != nil {
			return health.Problemf("set TMPDIR to a folder with room for the bundle", "%w", err)
		}
		defer func() { _ = os.RemoveAll(o.Scratch) }()
		if o.Helm, err = helm.NewOffline(o.Scratch); err != nil {
			return err
		}
		logrus.SetOutput(io.Discard) // containerd's resolver logs what it also returns
		if err := gather.Create(cmd.Context(), args[0], o); err != nil {
			return err
		}
		return describeBundle(args[0], show)
	}
	return cmd
}

// loadRegistries does without the machine's own file if that is only for root.
func loadRegistries(path string, given bool) (*registries.Config, error) {
	if _, err := os.Stat(path); err != nil && given {
		return nil, err
	}
	c, warnings, err := registries.Load(path, false)
	for _, warning := range warnings {
		log.Warnf("%s", warning)
	}
	if errors.Is(err, fs.ErrPermission) && !given {
		log.Warnf("%s is not used: %v", path, err)
		return &registries.Config{}, nil
	}
	return c, err
}
