package dev

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"
)

// ShowProgress keeps the latest text on one line of standard error, if that is
// a terminal. Empty text clears the line.
func ShowProgress(text string) {
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil || width == 0 {
		return
	}
	line := []rune(strings.Join(strings.Fields(text), " "))
	fmt.Fprint(os.Stderr, "\r\x1b[K", string(line[:min(len(line), width-1)]))
}
