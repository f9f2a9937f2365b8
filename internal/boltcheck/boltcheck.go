// Package boltcheck finds damage in bbolt databases. It does so in a child
// process, because bbolt maps a file and trusts it: damage can crash its reader
// in ways that cannot be recovered from.
package boltcheck

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Command is the subcommand that runs Child.
const Command = "check-bolt"

// Damaged returns the first of the files that is damaged or empty, if one is.
func Damaged(ctx context.Context, files ...string) (string, error) {
	if len(files) == 0 {
		return "", nil
	}
	child := exec.CommandContext(ctx, "/proc/self/exe", Command)
	child.Args[0], child.Stdin = os.Args[0], strings.NewReader(strings.Join(files, "\x00"))
	progress, err := child.Output()
	// The child marks each file as it begins and as it ends. One that was killed has found nothing.
	if err != nil && child.ProcessState != nil && child.ProcessState.Exited() && len(progress)%2 == 1 {
		return files[len(progress)/2], nil
	}
	if err != nil {
		return "", fmt.Errorf("checking %s: %w", files[0], err)
	}
	return "", nil
}

// Child checks the files that Damaged gives it.
func Child(context.Context) error {
	debug.SetMaxStack(16 << 20) // pages may form a loop
	files, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	for file := range bytes.SplitSeq(files, []byte{0}) {
		fmt.Print("(")
		if err := check(string(file)); err != nil {
			return err
		}
		fmt.Print(")")
	}
	return nil
}

func check(file string) error {
	if info, err := os.Stat(file); err == nil && info.Size() == 0 {
		return errors.New("it is empty")
	}
	db, err := bbolt.Open(file, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	var errno syscall.Errno
	if errors.Is(err, bolterrors.ErrTimeout) || errors.As(err, &errno) && errno != syscall.EIO {
		return nil // that says nothing of what is in the file
	}
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		return <-tx.Check()
	})
}
