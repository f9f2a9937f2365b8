package server

import "skerry/internal/proxyenv"

// BypassProxy keeps the control process's traffic with other servers from the
// host's proxy. etcd obeys the proxy variables, which Go reads only once, while
// members come and move. They go by address, so every address is called directly.
func (o Options) BypassProxy() {
	if o.raft() {
		proxyenv.Bypass("0.0.0.0/0", "::/0")
	}
}
