//go:build !386

package wire

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A listener reads with TCP_INQ, by which the kernel says what is left, and counts the end of the stream as a byte.
type listener struct {
	fd      uintptr
	message unix.Msghdr
	vector  unix.Iovec
	control struct {
		header unix.Cmsghdr
		left   int32
	}
}

// listen stays inside one read, since Go forgets that a socket became readable before a read begins.
func (s *rawStream) listen(step func() bool) {
	_ = s.raw.Read(func(fd uintptr) bool { // the next Read reports a fault
		if s.listener == nil {
			s.listener = &listener{fd: fd}
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_INQ, 1) // without it, something is always left
		}
		s.listening = true
		defer func() { s.listening = false }()
		return !step()
	})
}

// readWithinListen waits for the rest of a command that goes on after its first packet. Go's poller is taken, so it blocks a thread.
func (s *rawStream) readWithinListen(receive func(fd uintptr) bool) error {
	const look = 100 * time.Millisecond // whether the socket has been closed
	for deadline := time.Now().Add(ReadPatience); !receive(s.listener.fd); {
		if err := s.raw.Control(func(uintptr) {}); err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return os.ErrDeadlineExceeded
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(s.listener.fd), Events: unix.POLLIN}}, int(look.Milliseconds())) // receive reports any fault
	}
	return nil
}

func (s *rawStream) readNow(p []byte) (n int, drained bool) {
	l := s.listener
	l.vector.Base, l.control.left = &p[0], 1
	l.vector.SetLen(len(p))
	l.message = unix.Msghdr{Iov: &l.vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&l.control))}
	l.message.SetControllen(int(unsafe.Sizeof(l.control)))
	read, _, errno := syscall.RawSyscall(syscall.SYS_RECVMSG, l.fd, uintptr(unsafe.Pointer(&l.message)), 0)
	if errno != 0 {
		return 0, errno == syscall.EAGAIN
	}
	return int(read), read > 0 && l.control.left == 0
}
