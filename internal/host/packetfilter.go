package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"skerry/internal/health"
)

// PacketFilter returns the way to program Services on this host: "nftables"
// where kube-proxy supports it and it works, else "iptables".
func PacketFilter(ctx context.Context) (string, error) {
	return choosePacketFilter(DetectKernel().Release, RequireProgram, func(args ...string) (string, error) {
		if os.Geteuid() != 0 && args[0] == "list" {
			return "", nil // only root can find out
		}
		return Output(ctx, "nft", args...)
	})
}

func choosePacketFilter(kernel string, require func(program, pkg string) error, nft func(args ...string) (string, error)) (string, error) {
	oldKernel := !atLeast(kernel, 5, 13)
	noNft := require("nft", "nftables")
	var unusable error
	if oldKernel {
		unusable = fmt.Errorf("kernel %s is too old for nftables, which needs 5.13", kernel)
	} else if noNft == nil {
		if unusable = probeNft(nft); unusable == nil {
			return "nftables", nil
		}
	}
	noIptables := require("iptables", "iptables")
	switch {
	case noIptables == nil:
		return "iptables", nil
	case unusable != nil:
		return "", fmt.Errorf("%w, and %w", unusable, noIptables)
	default:
		return "", noNft
	}
}

func probeNft(nft func(args ...string) (string, error)) error {
	banner, err := nft("--version") // nftables v1.0.6 (Lester Gooch #5)
	if err != nil {
		return fmt.Errorf("`nft --version` failed (%w)", err)
	}
	if _, version, _ := strings.Cut(banner, " v"); !atLeast(version, 1, 0, 1) {
		return errors.New("nft is older than 1.0.1")
	}
	if _, err := nft("list", "tables"); err != nil {
		return fmt.Errorf("`nft list tables` failed (%w)", err)
	}
	return nil
}

// RequireProgram fails, naming the package to install, unless upstream's
// components will find the program on PATH.
func RequireProgram(program, pkg string) error {
	if findProgram(program, pathFolders()) != "" {
		return nil
	}
	path := findProgram(program, sbinFolders)
	switch {
	case path == "":
		return health.Problemf(fmt.Sprintf("install the %s package", pkg), "%s is not installed", program)
	case os.Geteuid() != 0:
		return nil // root, who runs Skerry, has another PATH
	default:
		return health.Problemf(fmt.Sprintf("add %s to PATH", filepath.Dir(path)), "%s is not on PATH", program)
	}
}
