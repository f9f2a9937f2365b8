package doctor

import (
	"net/netip"
	"testing"
	"testing/fstest"

	"skerry/internal/config"
)

func serverNeeds() []opening { return neededOpenings(defaults(), config.RoleServer) }

const (
	ufwRules = `-P INPUT DROP
-P FORWARD DROP
-P OUTPUT ACCEPT
-N ufw-user-forward
-N ufw-user-input
-A INPUT -j ufw-before-input
-A ufw-before-input -j ufw-user-input
-A ufw-user-input -p tcp -m tcp --dport 22 -j ACCEPT
`
	ufwOpened = `-A ufw-user-input -s 192.168.1.0/24 -p tcp -m multiport --dports 80,6000:7000 -m comment --comment "\'dapp_API\'" -j ACCEPT
-A ufw-user-input -s 10.0.0.0/8 -j ACCEPT
-A ufw-user-forward -s 10.42.0.0/16 -j ACCEPT
-A ufw-user-forward -d 10.42.0.0/16 -j ACCEPT
`
	nftInput = `table inet filter {
	chain input {
		type filter hook input priority filter; policy drop;
		tcp dport { 22, 6443 } ct state new counter packets 3 bytes 180 accept comment "admin"
		ip saddr 10.42.0.0/16 counter packets 0 bytes 0 accept
		ip saddr 10.43.0.0/16 udp dport 53 accept
		ip saddr != 10.43.0.0/16 accept
	}
}`
)

func TestUfw(t *testing.T) {
	expect(t, judgeIptables("iptables", ufwRules, serverNeeds()), Warning,
		"`ufw allow 6443/tcp && ufw allow from 10.42.0.0/16 && ufw route allow from 10.42.0.0/16 && ufw route allow to 10.42.0.0/16 && ufw allow from 10.43.0.0/16`")
	expect(t, judgeIptables("iptables", ufwRules+ufwOpened, serverNeeds()), OK, "ufw")
	expect(t, judgeIptables("iptables", "-P INPUT ACCEPT\n-P FORWARD ACCEPT\n-N ufw-user-input\n", serverNeeds()), OK)
}

func TestIptables(t *testing.T) {
	expect(t, judgeIptables("iptables", "-P INPUT ACCEPT\n-P FORWARD DROP\n-N DOCKER-USER\n", serverNeeds()), OK, "Docker")
	if got := judgeIptables("iptables", "-P INPUT ACCEPT\n-P FORWARD ACCEPT\n", serverNeeds()); len(got) > 0 {
		t.Errorf("an open filter gives %+v", got)
	}
	const (
		reject = "-A INPUT -j REJECT --reject-with icmp-host-prohibited\n"
		opened = "-A INPUT -p tcp -m tcp --dport 6443 -j ACCEPT\n-A INPUT -s 10.42.0.0/15 -j ACCEPT\n"
	)
	expect(t, judgeIptables("iptables", reject+opened, serverNeeds()), Warning, "iptables -I INPUT -s 10.42.0.0/16 -j ACCEPT", "--dport 6443")
	expect(t, judgeIptables("iptables", opened+reject, serverNeeds()), OK)
}

func TestNftChain(t *testing.T) {
	input := chain{family: "inet", table: "filter", name: "input"}
	expect(t, judgeChain(input, nftInput, serverNeeds()), Warning, "`nft insert rule inet filter input ip saddr 10.43.0.0/16 accept`")
	expect(t, judgeChain(input, nftInput+"\nip saddr { 10.43.0.0/16, 172.16.0.0/12 } accept", serverNeeds()), OK)

	forward := chain{family: "ip6", table: "it's", name: "fwd", forward: true}
	if got := judgeChain(forward, "", serverNeeds()); len(got) > 0 {
		t.Errorf("an IPv6 chain gives %+v for an IPv4 cluster", got)
	}
	s := defaults()
	s.Cluster.PodCIDRs = append(s.Cluster.PodCIDRs, netip.MustParsePrefix("fd42::/56"))
	expect(t, judgeChain(forward, "ip6 saddr fd42::/56 accept", neededOpenings(s, config.RoleServer)), Warning,
		"`nft insert rule ip6 'it'\\''s' fwd ip6 daddr fd42::/56 accept`")
}

func TestFirewalld(t *testing.T) {
	root := fstest.MapFS{"etc/firewalld/zones/public.xml": file(`<?xml version="1.0" encoding="utf-8"?>
<zone><service name="ssh"/><source address="10.42.0.0/16"/><port port="6443" protocol="udp"/></zone>`)}
	expect(t, judgeFirewalld(root, serverNeeds()), Warning,
		"--add-port=6443/tcp", "--zone=trusted --add-source=10.42.0.0/16", "--add-source=10.43.0.0/16 && firewall-cmd --reload`")
	root["etc/firewalld/zones/public.xml"] = file(`<zone><port port="6443" protocol="tcp"/></zone>`)
	root["etc/firewalld/zones/trusted.xml"] = file(`<zone target="ACCEPT"><source address="10.42.0.0/16"/><source address="10.43.0.0/16"/></zone>`)
	expect(t, judgeFirewalld(root, serverNeeds()), OK)
}

func TestPortsForOtherNodes(t *testing.T) {
	lan := func(cidr, link string, uplink bool) network {
		return network{prefix: netip.MustParsePrefix(cidr), link: link, subnet: true, uplink: uplink}
	}
	networks := []network{lan("172.17.0.0/16", "docker0", false), lan("192.168.1.0/24", "eth0", true), lan("fd00::/64", "eth0", true)}
	s := defaults()
	needs := peerOpenings(s, config.RoleAgent, networks)

	expect(t, judgeIptables("iptables", ufwRules, needs), Warning, "for NODES put",
		"from NODES to any port 8472 proto udp", "port 7946 proto tcp", "port 7946 proto udp", "port 7947 proto tcp")
	expect(t, judgeIptables("iptables", "-P INPUT DROP\n-A INPUT -p tcp -m tcp --dport 7000:9000 -j ACCEPT\n", needs), Warning,
		"`iptables -I INPUT -s NODES -p udp --dport 8472 -j ACCEPT && iptables -I INPUT -s NODES -p udp --dport 7946 -j ACCEPT`")
	expect(t, judgeIptables("iptables", ufwRules+"-A ufw-user-input -s 192.168.1.7/32 -j ACCEPT\n", needs), OK)

	input := chain{family: "inet", table: "filter", name: "input"}
	expect(t, judgeChain(input, "ip saddr 172.17.0.0/16 accept", needs), Warning, "input ip saddr NODES udp dport 8472 accept")
	expect(t, judgeChain(input, "ip saddr 10.1.0.0/24 udp dport { 7946, 8472 } accept\nip saddr 10.1.0.0/24 tcp dport 7946-7947 accept", needs), OK)

	zone := func(verdict string) fstest.MapFS {
		return fstest.MapFS{"etc/firewalld/zones/public.xml": file(`<zone><port port="7946-7947" protocol="tcp"/><port port="7946" protocol="udp"/>
<rule family="ipv4"><source address="10.1.0.0/24"/><port port="8472" protocol="udp"/><` + verdict + `/></rule></zone>`)}
	}
	expect(t, judgeFirewalld(zone("drop"), needs), Warning, "'rule family=ipv4 source address=NODES port port=8472 protocol=udp accept' && firewall-cmd --reload")
	expect(t, judgeFirewalld(zone("accept"), needs), OK)

	s.Cluster.FlannelBackend, s.Cluster.PodCIDRs = "wireguard-native", append(s.Cluster.PodCIDRs, netip.MustParsePrefix("fd42::/56"))
	expect(t, judgeChain(input, "", peerOpenings(s, config.RoleAgent, networks)), Warning, "ip saddr NODES udp dport 51820", "ip6 saddr NODES6 udp dport 51821")
}

func TestAnAgentLeavesClusterSettingsToItsServer(t *testing.T) {
	expect(t, checkNetworks(config.Cluster{}), OK, "once this node has joined")
	if got, want := forAgent("stop it, or use --flannel-backend=host-gw"), "stop it, or use --flannel-backend=host-gw on the server"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// Whatever the other rules are, accepting everything first ends the warning.
func FuzzFirewallRules(f *testing.F) {
	f.Add(ufwRules)
	f.Add(nftInput)
	f.Fuzz(func(t *testing.T, rules string) {
		const (
			iptablesOpen = "-A INPUT -p tcp -m tcp --dport 1:65535 -j ACCEPT\n-A INPUT -s 10.0.0.0/8 -j ACCEPT\n" + ufwOpened
			nftOpen      = "tcp dport 1-65535 accept\nip saddr 10.0.0.0/8 accept\n"
		)
		for _, check := range append(judgeIptables("iptables", iptablesOpen+rules, serverNeeds()), judgeChain(chain{family: "inet"}, nftOpen+rules, serverNeeds())...) {
			if check.State != OK {
				t.Errorf("got %+v", check)
			}
		}
	})
}
