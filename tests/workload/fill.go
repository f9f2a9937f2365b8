package main

import (
	"os"
	"syscall"
	"time"
)

// fill allocates, so that nothing is written.
func fill(args []string) error {
	file, err := os.Create(args[0])
	if err != nil {
		return err
	}
	for size := int64(0); ; time.Sleep(100 * time.Millisecond) {
		for piece := int64(1 << 30); piece >= 4096; {
			if syscall.Fallocate(int(file.Fd()), 0, size, piece) == nil {
				size += piece
			} else {
				piece /= 2
			}
		}
	}
}
