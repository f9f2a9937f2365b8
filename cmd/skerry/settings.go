package main

import (
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/service"
)

// machineSettings says where the data is: as the command names it, else as
// Skerry last ran, else as its service would run.
func machineSettings(cmd *cobra.Command, loader *config.Loader) (settings *config.Settings, err error) {
	installed, _ := service.Installed() // then the config files must do
	named := cmd.Flags().Changed("data-dir") || cmd.Flags().Changed("config")
	switch last, neverRan := os.ReadFile(paths.RunSettings); {
	case !named && neverRan == nil:
		err = json.Unmarshal(last, &settings)
	case !named && installed.Name != "":
		settings, _, err = installed.Load()
	default:
		settings, _, err = loader.Load(os.Getenv)
	}
	if err != nil {
		return nil, health.Problemf("mend the settings, or give --config=/dev/null and --data-dir", "cannot tell where the data is: %v", err)
	}
	return settings, nil
}
