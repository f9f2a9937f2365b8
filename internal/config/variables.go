package config

import "slices"

// Variables lists the environment variables that set a flag, strongest first.
func Variables(flag string) []string {
	if flag == configSetting().name {
		return configVariables()
	}
	all := definitions(&Settings{})
	if i := slices.IndexFunc(all, func(d setting) bool { return d.name == flag }); i >= 0 {
		return all[i].variables()
	}
	return nil
}

// ServerAddress reads a value of --server, and returns its host:port.
func ServerAddress(url string) (string, error) { return parseServerURL(url) }
