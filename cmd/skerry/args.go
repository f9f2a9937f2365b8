package main

import (
	"os"
	"strings"
	"unsafe"

	"skerry/internal/service"
)

// commandLine is the arguments as the kernel shows them to every user, in ps.
type commandLine []string

// detachArgs gives the program its own copy of os.Args, which until then point
// into the kernel's.
func detachArgs() commandLine {
	shown := os.Args
	os.Args = make([]string, len(shown))
	for i, arg := range shown {
		os.Args[i] = strings.Clone(arg)
	}
	return shown
}

// hideTokens blanks the values of the flags that take a token or a password.
func (c commandLine) hideTokens() {
	isToken := func(flag string) bool { return flag == "-t" || service.IsSecret(flag) }
	for i := 1; i < len(c); i++ {
		var value string
		switch flag, joined, _ := strings.Cut(c[i], "="); {
		case isToken(c[i-1]) && !strings.Contains(c[i-1], "="):
			value = c[i]
		case isToken(flag):
			value = joined
		case strings.HasPrefix(c[i], "-t"):
			value = c[i][2:]
		}
		for bytes, j := unsafe.Slice(unsafe.StringData(value), len(value)), 0; j < len(bytes); j++ {
			bytes[j] = '*'
		}
	}
}
