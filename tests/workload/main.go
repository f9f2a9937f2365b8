// Workload is the one program in the tests' container image. It is static, so
// the tests also run it straight on their hosts.
package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
)

type command struct {
	args  int // how many arguments it needs at least
	usage string
	run   func(args []string) error
}

var commands = map[string]command{
	"serve":    {0, "[FLAGS]: answer HTTP requests until SIGTERM", serve},
	"resolver": {3, "LISTEN NAME IPV4: answer DNS queries for one name", resolver},
	"get":      {1, "URL: print the body of a successful reply", get},
	"download": {1, "URL: print the size and SHA-256 of a reply", download},
	"api":      {2, "HOST PATH: call the Kubernetes API as the pod's service account", api},
	"lookup":   {1, "NAME: print a name's addresses", lookup},
	"cat":      {1, "FILE: print a file", cat},
	"write":    {2, "FILE TEXT: write a file", write},
	"fill":     {1, "FILE: take all the space that the disk has or gets, until killed", fill},
	"mkdir":    {1, "DIR: make a folder", func(args []string) error { return os.Mkdir(args[0], 0o755) }},
	"env":      {1, "NAME: print a variable", env},
	"echo":     {0, ": copy standard input to standard output", echo},
	"alloc":    {1, "MIB: fill that much memory", alloc},
	"leak":     {1, "MIB: take that much more memory each second, for ever", leak},
	"doors":    {1, "PORT...: tell TCP and UDP callers this host's name and their address", doors},
	"knock":    {1, "NETWORK/ADDRESS...: call doors all at once, and print a line for each that answers", knock},
	"ask":      {2, "DIR URL...: call all at once with DIR's token or client.crt, and print each outcome", ask},
	"exit":     {1, "CODE: exit with that code", exit},
}

func main() {
	if len(os.Args) < 2 {
		usage()
	}
	cmd, known := commands[os.Args[1]]
	if !known || len(os.Args[2:]) < cmd.args {
		usage()
	}
	if err := cmd.run(os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, "workload:", err)
		os.Exit(1)
	}
}

func usage() {
	for _, name := range slices.Sorted(maps.Keys(commands)) {
		fmt.Fprintln(os.Stderr, "workload", name, commands[name].usage)
	}
	os.Exit(2)
}
