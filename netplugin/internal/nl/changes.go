package nl

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Changes tells one who looks now and then whether links, addresses or routes
// are worth listing again. With many pods a listing is costly.
type Changes struct {
	fd   int
	open bool
}

// Happened reports whether anything may have changed since it last returned.
// It says so the first time, and whenever it cannot tell.
func (c *Changes) Happened() bool {
	if !c.open {
		fd, err := subscribe(unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV6_ROUTE)
		c.fd, c.open = fd, err == nil
		return true
	}
	for happened, discard := false, make([]byte, 1); ; happened = true {
		if _, err := unix.Read(c.fd, discard); errors.Is(err, unix.EAGAIN) {
			return happened
		} else if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return true
		}
	}
}

// Close stops listening.
func (c *Changes) Close() {
	if c.open {
		c.open = false
		_ = unix.Close(c.fd)
	}
}

// subscribe returns a socket that does not block.
func subscribe(groups uint32) (int, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return 0, err
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}
