package main

import (
	"fmt"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// resolver stands in for a site's DNS server. It knows one name.
func resolver(args []string) error {
	name := args[1] + "."
	addr, err := netip.ParseAddr(args[2])
	if err != nil {
		return err
	}
	conn, err := net.ListenPacket("udp", args[0])
	if err != nil {
		return err
	}
	fmt.Println("listening on", args[0])
	packet := make([]byte, 4096)
	for {
		n, client, err := conn.ReadFrom(packet)
		if err != nil {
			return err
		}
		var query dnsmessage.Message
		if query.Unpack(packet[:n]) != nil || len(query.Questions) != 1 {
			continue
		}
		packed, err := answer(query, name, addr).Pack()
		if err != nil {
			return err
		}
		if _, err := conn.WriteTo(packed, client); err != nil {
			return err
		}
	}
}

func answer(query dnsmessage.Message, name string, addr netip.Addr) *dnsmessage.Message {
	msg := &dnsmessage.Message{
		Header:    dnsmessage.Header{ID: query.ID, Response: true, RecursionAvailable: true},
		Questions: query.Questions,
	}
	switch q := query.Questions[0]; {
	case !strings.EqualFold(q.Name.String(), name):
		msg.RCode = dnsmessage.RCodeNameError
	case q.Type == dnsmessage.TypeA:
		msg.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 5},
			Body:   &dnsmessage.AResource{A: addr.As4()},
		}}
	}
	return msg
}
