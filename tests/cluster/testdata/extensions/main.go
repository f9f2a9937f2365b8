// Extensions is three programs of the kind that users bring, each on its usual
// library. It is under testdata so that go.mod need not list those libraries;
// scripts/tools.sh builds it.
package main

import (
	"log"
	"os"
)

var programs = map[string]func(args []string) error{"operator": runOperator, "csi": runCSIDriver, "cloud": runCloud}

func main() {
	if len(os.Args) < 2 || programs[os.Args[1]] == nil {
		log.Fatal("usage: extensions operator|csi|cloud [ARGS]")
	}
	if err := programs[os.Args[1]](os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}
