package backend

import "golang.org/x/sys/unix"

// bytesMoved grows while a long packet is on its way over a slow link, during which its server still counts as idle.
func (s *socket) bytesMoved() (n uint64) {
	_ = s.raw.Control(func(fd uintptr) { // a closed socket moves none
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			n = info.Bytes_acked + info.Bytes_received
		}
	})
	return n
}
