package doctor

import (
	"encoding/xml"
	"fmt"
	"io/fs"

	"github.com/google/nftables"
)

// isFirewalld recognises firewalld's nftables and iptables back ends.
func isFirewalld(c *nftables.Chain) bool {
	return c.Table.Name == "firewalld" || c.Name == "INPUT_ZONES"
}

// judgeFirewalld reads the saved zones: asking firewall-cmd takes longer than
// all other checks together.
func judgeFirewalld(root fs.FS, needs []opening) []Check {
	commands := commandsFor(needs, firewalldOpenings(root), firewalldCommand)
	if len(commands) > 0 {
		commands = append(commands, "firewall-cmd --reload")
	}
	return judgeFirewall("firewalld", commands, "")
}

type firewalldPort struct {
	Port     string `xml:"port,attr"`
	Protocol string `xml:"protocol,attr"`
}

func firewalldOpenings(root fs.FS) []opening {
	var openings []opening
	files, _ := fs.Glob(root, "etc/firewalld/zones/*.xml") // fails only on a bad pattern
	for _, file := range files {
		var zone struct {
			Target  string `xml:"target,attr"`
			Sources []struct {
				Address string `xml:"address,attr"`
			} `xml:"source"`
			Ports []firewalldPort `xml:"port"`
			Rules []struct {
				Port   firewalldPort `xml:"port"`
				Accept *struct{}     `xml:"accept"`
			} `xml:"rule"`
		}
		if xml.Unmarshal([]byte(readText(root, file)), &zone) != nil {
			continue
		}
		for _, rule := range zone.Rules {
			if rule.Accept != nil {
				zone.Ports = append(zone.Ports, rule.Port)
			}
		}
		for _, port := range zone.Ports {
			openings = append(openings, parsePorts(port.Protocol, port.Port)...)
		}
		for _, source := range zone.Sources {
			if zone.Target == "ACCEPT" {
				openings = append(openings, parseRanges(inputFrom, source.Address)...)
			}
		}
	}
	return openings
}

// firewalldCommand has nothing for forwarding: firewalld forwards what comes
// from a trusted source, and what was addressed to a node port or host port.
func firewalldCommand(need opening) string {
	family := "ipv4"
	if need.cidr.Addr().Is6() {
		family = "ipv6"
	}
	switch {
	case need.source() != "":
		return fmt.Sprintf("firewall-cmd --permanent --add-rich-rule='rule family=%s source address=%s port port=%d protocol=%s accept'",
			family, need.source(), need.first, need.protocol)
	case need.traffic == inputToPort:
		return fmt.Sprintf("firewall-cmd --permanent --add-port=%d/tcp", need.first)
	case need.traffic == inputFrom:
		return fmt.Sprintf("firewall-cmd --permanent --zone=trusted --add-source=%s", need.cidr)
	default:
		return ""
	}
}
