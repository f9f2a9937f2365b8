package nshost

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// Cmd is an exec.Cmd that runs in a host. Its Process is the program itself,
// with no wrapper between, so signals and exit codes mean what they say.
type Cmd struct {
	*exec.Cmd
	host       *Host
	childPipes []*os.File
	done       chan struct{}
	waitErr    error
}

// Command prepares a program to run in all of the host's namespaces and in its
// cgroup. The name is looked up inside; if it is not found, the exit code is
// 127. Env starts with only PATH and HOME, and Dir is a folder of the host.
func (h *Host) Command(ctx context.Context, name string, args ...string) *Cmd {
	cmd := exec.CommandContext(ctx, shell)
	cmd.Args = append([]string{name}, args...)
	cmd.Env = environment()
	cmd.Err = errors.New("nshost: start this command through nshost.Cmd, or it would run on the machine")
	return &Cmd{Cmd: cmd, host: h}
}

// Start starts the program.
func (c *Cmd) Start() error {
	if c.Process != nil {
		return errors.New("nshost: already started")
	}
	defer func() {
		for _, f := range c.childPipes {
			_ = f.Close()
		}
	}()
	k, err := runningKeeper(c.host.dir)
	if err != nil {
		return err
	}
	gate, release, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = release.Close() }()
	c.childPipes = append(c.childPipes, gate)

	// A shell holds the process at the gate until it is in the cgroup.
	args := c.Args
	script := fmt.Sprintf(`read -r _ <&%[1]d && exec "$@" %[1]d<&-`, 3+len(c.ExtraFiles))
	c.Args = append([]string{shell, "-c", script, c.host.Name}, args...)
	c.ExtraFiles = append(c.ExtraFiles, gate)
	c.Err = nil
	err = k.enter(allNamespaces, c.Cmd.Start)
	c.Args = args
	if err != nil {
		return err
	}
	if err = k.Cgroups.add(leafCgroup, c.Process.Pid); err == nil {
		_, err = release.WriteString("\n")
	}
	// The host cannot finish stopping while one of its processes is unreaped.
	c.done = make(chan struct{})
	go func() {
		c.waitErr = c.Cmd.Wait()
		close(c.done)
	}()
	return err
}

// Wait waits for the program to exit. It may be called many times, or never.
func (c *Cmd) Wait() error {
	if c.done == nil {
		return errors.New("nshost: not started")
	}
	<-c.done
	return c.waitErr
}

// Run starts the program and waits for it.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Output runs the program and returns its standard output. Unless Stderr is
// set, an *exec.ExitError carries the standard error.
func (c *Cmd) Output() ([]byte, error) {
	var stdout, stderr bytes.Buffer
	c.Stdout = &stdout
	if c.Stderr == nil {
		c.Stderr = &stderr
	}
	err := c.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		exit.Stderr = stderr.Bytes()
	}
	return stdout.Bytes(), err
}

// CombinedOutput runs the program and returns all that it printed.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	var out bytes.Buffer
	c.Stdout, c.Stderr = &out, &out
	err := c.Run()
	return out.Bytes(), err
}

// StdoutPipe returns the program's standard output. The caller closes it.
func (c *Cmd) StdoutPipe() (io.ReadCloser, error) { return c.pipe(&c.Stdout) }

// StderrPipe returns the program's standard error. The caller closes it.
func (c *Cmd) StderrPipe() (io.ReadCloser, error) { return c.pipe(&c.Stderr) }

// pipe differs from exec's in that reaping the program leaves it open.
func (c *Cmd) pipe(stream *io.Writer) (io.ReadCloser, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	*stream = w
	c.childPipes = append(c.childPipes, w)
	return r, nil
}

const shell = "/bin/sh"

func environment() []string {
	path := "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	if own := os.Getenv("PATH"); own != "" {
		path += ":" + own
	}
	return []string{"PATH=" + path, "HOME=/root"}
}
