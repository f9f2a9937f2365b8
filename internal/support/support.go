// Package support gathers what someone far away needs to understand a machine,
// with secrets removed.
package support

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"skerry/internal/progress"
)

const (
	// maxItem is how much is kept of each, from its end.
	maxItem     = 4 << 20
	itemTimeout = 30 * time.Second
	folder      = "skerry-report/"
	// formatVersion is that of the report's layout.
	formatVersion = 1
)

// Item is one file of a report.
type Item struct {
	Name   string
	Gather func(context.Context, io.Writer) error
}

// Write writes a .tar.gz. An item that cannot be had says why in its own file,
// because a report is wanted most when little works.
func Write(ctx context.Context, to io.Writer, items []Item, secrets []string) error {
	defer progress.Show("")
	packed := gzip.NewWriter(to)
	archive, redactor := tar.NewWriter(packed), newRedactor(secrets)
	for _, item := range append([]Item{Text("format-version", fmt.Sprintln(formatVersion))}, items...) {
		progress.Show("Gathering " + item.Name)
		text := redactor.clean(gather(ctx, item))
		if err := archive.WriteHeader(&tar.Header{Name: folder + item.Name, Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()}); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, text); err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
	return errors.Join(archive.Close(), packed.Close())
}

// gather does not wait for what hangs in the kernel, as df does on a dead NFS mount.
func gather(ctx context.Context, item Item) string {
	ctx, cancel := context.WithTimeout(ctx, itemTimeout)
	defer cancel()
	result := make(chan string, 1)
	go func() {
		var out tail
		if err := item.Gather(ctx, &out); err != nil {
			fmt.Fprintf(&out, "\nNot gathered in full: %v\n", err)
		}
		result <- out.String()
	}()
	select {
	case text := <-result:
		return text
	case <-time.After(itemTimeout + 5*time.Second):
		return "Not gathered: it hangs\n"
	}
}

// tail is a Writer that keeps the last maxItem bytes.
type tail struct {
	kept []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	if t.kept = append(t.kept, p...); len(t.kept) > 2*maxItem {
		t.kept, t.cut = append(t.kept[:0], t.kept[len(t.kept)-maxItem:]...), true
	}
	return len(p), nil
}

// String starts at a whole line, since half a secret would not be recognised.
func (t *tail) String() string {
	if !t.cut && len(t.kept) <= maxItem {
		return string(t.kept)
	}
	_, lines, _ := strings.Cut(string(t.kept[len(t.kept)-maxItem:]), "\n")
	return "[earlier lines are left out]\n" + lines
}

// Text is an Item that is at hand.
func Text(name, text string) Item {
	return Item{name, func(_ context.Context, w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	}}
}

// File is an Item that is a copy.
func File(name, path string) Item {
	return Item{name, func(_ context.Context, w io.Writer) error {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		if info, err := f.Stat(); err == nil && info.Size() > 2*maxItem {
			_, _ = f.Seek(-2*maxItem, io.SeekEnd) // or else it is read whole
		}
		_, err = io.Copy(w, f)
		return err
	}}
}

// Command is an Item that a program prints.
func Command(name, program string, args ...string) Item {
	return Item{name, func(ctx context.Context, w io.Writer) error {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Stdout, cmd.Stderr, cmd.WaitDelay = w, w, time.Second
		return cmd.Run()
	}}
}
