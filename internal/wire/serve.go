package wire

import (
	"errors"
	"sync"
)

// replies are the buffers that idle connections do without.
var replies = sync.Pool{New: func() any { return new([]byte) }}

// Serve calls answer with each command, and sends what that has written, until it or the connection fails.
// answer must not close the connection. If it reads from it, the command's bytes are lost.
// Of a command that has been [Dropped], it gets the head and the refusal.
func (c *Conn) Serve(answer func(command []byte, refusal error) error) error {
	var err error
	next := func() {
		c.shrinkTo(smallBuffer)
		c.ExpectSequence(0)
		err = c.serveOne(answer)
	}
	// While commands come whole, this saves the attempt to read that would follow each reply too early.
	whileWhole := func() (wait bool) {
		for drained := false; err == nil; {
			switch {
			case c.hasSmallPacket():
				next()
			case c.start < c.end || drained:
				return c.start == c.end
			default:
				c.shrinkTo(smallBuffer)
				c.start = 0
				c.end, drained = c.raw.readNow(c.in)
				if c.end == 0 {
					return drained
				}
			}
		}
		return false
	}
	for err = c.Flush(); err == nil; {
		if c.stream == c.raw {
			c.raw.listen(whileWhole)
		}
		if err == nil {
			next()
		}
	}
	return err
}

func (c *Conn) serveOne(answer func(command []byte, refusal error) error) error {
	command, err := c.ReadPacket()
	if err != nil {
		dropped, isDropped := errors.AsType[*Dropped](err)
		if !isDropped {
			return err
		}
		command, err = dropped.Head, dropped.Refusal
	}
	reply := replies.Get().(*[]byte)
	c.out = *reply
	err = answer(command, err)
	c.Shrink()
	if err == nil {
		err = c.Flush()
	}
	*reply, c.out = c.out[:0], nil
	replies.Put(reply)
	return err
}

func (c *Conn) hasSmallPacket() bool {
	unread := c.in[c.start:c.end]
	return len(unread) >= headerSize && headerSize+int(littleEndian(unread[:3])) <= min(len(unread), streamBuffer)
}
