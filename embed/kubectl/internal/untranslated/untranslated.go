// Package untranslated spares every command but kubectl the loading of kubectl's
// translations, which its packages do as they are initialised: 4 MiB of garbage,
// and a third of a MiB that stays.
//
// It must be initialised before them. They wait for net/http, so it imports
// nothing that does.
package untranslated

import (
	"os"
	"path/filepath"
	"slices"

	"k8s.io/kubectl/pkg/util/i18n"
)

func init() {
	if !slices.ContainsFunc(os.Args, func(arg string) bool { return filepath.Base(arg) == "kubectl" }) {
		_ = i18n.SetLoadTranslationsFunc(func() error { return nil }) // fails only if they are loaded already
	}
}
