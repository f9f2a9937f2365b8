package main

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"skerry/cmd/skerry/internal/daemon"
	"skerry/internal/config"
	"skerry/internal/doctor"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/service"
	"skerry/internal/support"
)

// writeReport works with settings that do not load too: that may be the trouble.
func writeReport(cmd *cobra.Command, loader *config.Loader, path string) error {
	if err := daemon.NeedRoot(); err != nil {
		return err
	}
	var findings strings.Builder
	settings, err := machineSettings(cmd, loader)
	if err != nil {
		settings = &config.Settings{DataDir: paths.DefaultData}
		findings.WriteString(err.Error() + "\n")
	} else {
		printChecks(&findings, doctor.Run(cmd.Context(), settings, roleOf(settings)))
	}
	installed, _ := service.Installed() // then its log is left out

	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return health.Problemf("give --report another name", "%s exists already", path)
	} else if err != nil {
		return health.Problemf("give --report a place that can be written to", "%w", err)
	}
	items := append(support.Items(settings, installed), support.Text("doctor.txt", findings.String()))
	// The stick that it is on may be pulled out at once.
	if err := errors.Join(support.Write(cmd.Context(), f, items, support.Secrets(settings)), f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	log.Infof("Wrote %s, a .tar.gz. Secrets are removed; names and addresses are not", path)
	return nil
}
