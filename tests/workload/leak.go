package main

import (
	"bytes"
	"strconv"
	"time"
)

var leaked [][]byte

func leak(args []string) error {
	mib, err := strconv.Atoi(args[0])
	for ; err == nil; time.Sleep(time.Second) {
		leaked = append(leaked, bytes.Repeat([]byte{1}, mib<<20))
	}
	return err
}
