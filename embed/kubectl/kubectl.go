// Package kubectl embeds kubectl.
package kubectl

import (
	"os"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // OIDC
	"k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	"k8s.io/kubectl/pkg/cmd"
	"k8s.io/kubectl/pkg/cmd/util"

	_ "skerry/embed/kubectl/internal/untranslated" // for the other commands
)

// Main runs kubectl with args, and exits if it fails.
func Main(args []string) {
	os.Args = append([]string{"kubectl"}, args...)
	_, _ = logs.GlogSetter(cmd.GetLogVerbosity(os.Args)) // kubectl's own parser reports a bad -v
	util.CheckErr(cli.RunNoErrOutput(cmd.NewDefaultKubectlCommand()))
}
