package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	"skerry/internal/config"
	"skerry/internal/log"
	"skerry/internal/supervise"
)

func keepName(s *config.Settings, role config.Role) {
	if err := config.KeepName(s, role); err != nil {
		log.Warnf("Cannot save the node's name: %v", err)
	}
}

// followHostName puts the host's name in a server's certificate, for clients
// call it by that. The component asks for a fresh start once there is another.
func followHostName(s *config.Settings) supervise.Component {
	covered := func(name string) bool {
		return slices.Contains([]string{"", "localhost", s.Node.Name}, name) || slices.Contains(s.Server.TLSSANs, name)
	}
	if name := config.HostName(); !covered(name) {
		s.Server.TLSSANs = append(s.Server.TLSSANs, name)
	}
	return supervise.Component{Name: "host name", Quiet: true, Run: func(ctx context.Context, report func(error)) error {
		report(nil)
		for supervise.Sleep(ctx, 10*time.Second) {
			if name := config.HostName(); !covered(name) {
				return supervise.Restart(fmt.Errorf("it is now %s, which the API's certificate needs; the Node stays %s", name, s.Node.Name))
			}
		}
		return nil
	}}
}
