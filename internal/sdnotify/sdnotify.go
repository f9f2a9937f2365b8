// Package sdnotify tells systemd when Skerry is ready.
package sdnotify

import (
	"net"
	"os"

	"skerry/internal/log"
)

// Take hides systemd's socket from the embedded components, each of which
// would report readiness for all, and returns the function that reports it.
func Take() (ready func()) {
	socket := os.Getenv("NOTIFY_SOCKET")
	for _, name := range []string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"} {
		_ = os.Unsetenv(name)
	}
	return func() {
		if socket == "" {
			return
		}
		conn, err := net.Dial("unixgram", socket)
		if err == nil {
			defer conn.Close()
			_, err = conn.Write([]byte("READY=1"))
		}
		if err != nil {
			log.Warnf("Cannot tell systemd that Skerry is ready: %v", err)
		}
	}
}
