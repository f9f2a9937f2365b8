package guest

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"skerry/tests/harness"
)

// control is the host's end of files/guest-control. It runs one script at a time.
type control struct {
	conn   net.Conn
	lines  *bufio.Reader
	lastID int
}

const booted = "up"

func newControl(conn net.Conn) control { return control{conn: conn, lines: bufio.NewReader(conn)} }

// Run runs a script as root with `sh -e`, and returns its output, trimmed.
func (c *control) Run(t testing.TB, script string) string {
	t.Helper()
	out, err := c.Try(script)
	harness.Must(t, err)
	return out
}

// Await runs a script again and again until it succeeds, and returns its output.
func (c *control) Await(t testing.TB, what, script string) (out string) {
	t.Helper()
	harness.Eventually(t, what, func() (err error) {
		if out, err = c.Try(script); err != nil {
			// Asking takes from the processor that does the work.
			time.Sleep(5 * time.Second)
		}
		return err
	})
	return out
}

// Try is Run for a script that may fail. The error holds all that it printed.
func (c *control) Try(script string) (string, error) {
	c.lastID++
	id := strconv.Itoa(c.lastID)
	if _, err := fmt.Fprintln(c.conn, id, base64.StdEncoding.EncodeToString([]byte(script))); err != nil {
		return "", err
	}
	for {
		line, err := c.readLine()
		if err != nil {
			return "", fmt.Errorf("%s: %w", script, err)
		}
		if line == booted {
			return "", fmt.Errorf("%s: the guest rebooted", script)
		}
		// Any other answer is to a script that was given up on.
		if fields := strings.Split(line, " "); len(fields) == 4 && fields[0] == id {
			return result(script, fields[1], fields[2], fields[3])
		}
	}
}

func result(script, status, stdout, stderr string) (string, error) {
	out, outErr := base64.StdEncoding.DecodeString(stdout)
	complaints, complaintsErr := base64.StdEncoding.DecodeString(stderr)
	err := errors.Join(outErr, complaintsErr)
	if status != "0" {
		err = fmt.Errorf("%s: exit status %s\n%s%s", script, status, out, complaints)
	}
	return strings.TrimSpace(string(out)), err
}

func (c *control) waitForBoot() error {
	for {
		line, err := c.readLine()
		if err != nil {
			return fmt.Errorf("wait for the guest to boot: %w", err)
		}
		if line == booted {
			return nil
		}
	}
}

func (c *control) readLine() (string, error) {
	if err := c.conn.SetReadDeadline(time.Now().Add(harness.Patience)); err != nil {
		return "", err
	}
	line, err := c.lines.ReadString('\n')
	return strings.TrimSuffix(line, "\n"), err
}

// Quote makes text one word of a script.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
