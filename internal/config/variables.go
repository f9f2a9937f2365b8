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
