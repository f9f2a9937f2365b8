package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"
)

func doors(ports []string) error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	greeting := func(caller net.Addr) []byte {
		ip, _, _ := net.SplitHostPort(caller.String())
		return fmt.Appendln(nil, hostname, ip)
	}
	failed := make(chan error)
	for _, port := range ports {
		listener, err := net.Listen("tcp", ":"+port)
		if err != nil {
			return err
		}
		packets, err := net.ListenPacket("udp", ":"+port)
		if err != nil {
			return err
		}
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					failed <- err
					return
				}
				_, _ = conn.Write(greeting(conn.RemoteAddr()))
				_ = conn.Close()
			}
		}()
		go func() {
			for {
				_, caller, err := packets.ReadFrom(make([]byte, 16))
				if err != nil {
					failed <- err
					return
				}
				_, _ = packets.WriteTo(greeting(caller), caller)
			}
		}()
	}
	fmt.Println("listening on", ports)
	return <-failed
}

func knock(targets []string) error {
	var calls sync.WaitGroup
	deadline := time.Now().Add(1500 * time.Millisecond)
	for _, target := range targets {
		calls.Go(func() {
			network, address, _ := strings.Cut(target, "/")
			conn, err := (&net.Dialer{Deadline: deadline}).Dial(network, address)
			if err != nil {
				return
			}
			defer func() { _ = conn.Close() }()
			_ = conn.SetDeadline(deadline)
			if network == "udp" {
				_, _ = conn.Write([]byte("?"))
			}
			// A TCP connection counts even if the greeting is late.
			if greeting, err := bufio.NewReader(conn).ReadString('\n'); err == nil || network == "tcp" {
				fmt.Println(target, strings.TrimSpace(greeting))
			}
		})
	}
	calls.Wait()
	return nil
}
