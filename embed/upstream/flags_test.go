package upstream

import (
	"strings"
	"testing"
)

func TestUsersArgumentsTakeOurPlace(t *testing.T) {
	ours := Flags{"mode": "a", "enable-admission-plugins": "NodeRestriction"}
	for user, want := range map[string]string{
		"mode=b,c":                   "--enable-admission-plugins=NodeRestriction --mode=b,c",
		"mode+=b":                    "--enable-admission-plugins=NodeRestriction --mode=a,b",
		"enable-admission-plugins=X": "--enable-admission-plugins=NodeRestriction,X --mode=a",
		"list=1 list=2":              "--enable-admission-plugins=NodeRestriction --mode=a --list=1 --list=2",
	} {
		if got := strings.Join(ours.Args(strings.Fields(user)), " "); got != want {
			t.Errorf("%s: got %s, want %s", user, got, want)
		}
	}
}
