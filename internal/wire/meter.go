package wire

import (
	"bytes"
	"time"
)

// Meter is asked before a connection takes memory for a large packet.
type Meter interface {
	Take(bytes int) error
	Give(bytes int)
}

// Dropped is the error for a packet that the meter has refused. It has been read to its end, so the connection can be used again.
type Dropped struct {
	Head    []byte // its first bytes
	Refusal error
}

func (d *Dropped) Error() string { return d.Refusal.Error() }
func (d *Dropped) Unwrap() error { return d.Refusal }

// ChargeTo has a meter bound the memory for large packets from here on. nil is no bound.
// What the last meter was charged is given back.
func (c *Conn) ChargeTo(meter Meter) {
	c.Shrink()
	c.meter = meter
}

// ChargeCopy charges the meter, until the next Shrink, for a copy of a payload.
func (c *Conn) ChargeCopy(payload []byte) error {
	if c.meter == nil || len(payload) <= streamBuffer {
		return nil
	}
	err := c.meter.Take(len(payload))
	if err == nil {
		c.copied += len(payload)
	}
	return err
}

// Shrink gives back the memory that large packets took.
func (c *Conn) Shrink() {
	c.shrinkTo(streamBuffer)
	if c.copied > 0 {
		c.meter.Give(c.copied)
		c.copied = 0
	}
}

func (c *Conn) shrinkTo(limit int) {
	switch unread := c.end - c.start; {
	case len(c.in) <= limit:
	case unread == 0:
		c.moveTo(smallBuffer, 0)
	case len(c.in) > streamBuffer && unread <= streamBuffer:
		c.moveTo(streamBuffer, 0)
	default: // a packet is under way, on a connection that is about to be closed or that has a small buffer
		c.charge(0)
	}
}

// moveTo replaces the buffer by one for which charged bytes have been taken.
func (c *Conn) moveTo(size, charged int) {
	unread := c.in[c.start:c.end]
	c.in = make([]byte, size)
	c.start, c.end = 0, copy(c.in, unread)
	c.charge(charged)
}

func (c *Conn) charge(bytes int) {
	if c.charged > 0 {
		c.meter.Give(c.charged)
	}
	c.charged = bytes
}

// fillLarge is fill for more than streamBuffer bytes. The buffer grows with the
// bytes that arrive, never with the size that a header claims. It returns a refusal of the meter apart.
func (c *Conn) fillLarge(n int) (refusal, err error) {
	const growth = 16
	defer c.awaitedSince.Store(0)
	for c.end-c.start < n && err == nil {
		if c.end-c.start == len(c.in) && len(c.in) >= streamBuffer {
			c.awaitedSince.Store(0)
			if refusal := c.grow(min(growth*len(c.in), max(n+smallBuffer, len(c.in)+len(c.in)/4))); refusal != nil {
				return refusal, nil
			}
		}
		c.awaitedSince.Store(int64(time.Since(programStart)))
		err = c.fill(min(n, c.end-c.start+streamBuffer, max(len(c.in), streamBuffer)))
	}
	return nil, err
}

func (c *Conn) grow(size int) error {
	if c.meter == nil {
		c.moveTo(size, 0)
		return nil
	}
	err := c.meter.Take(size)
	if err == nil {
		c.moveTo(size, size)
	}
	return err
}

// drop skips the packet that is under way, of which consumed bytes are whole frames.
func (c *Conn) drop(consumed int, refusal error) error {
	dropped := &Dropped{bytes.Clone(c.in[c.start+headerSize : c.start+streamBuffer]), refusal}
	c.start += consumed
	if err := c.SkipPacket(); err != nil {
		return err
	}
	return dropped
}

var programStart = time.Now()

// Stall returns for how long the next 64 KiB of a large packet have been awaited, or 0. Any goroutine may ask.
func (c *Conn) Stall() time.Duration {
	if since := c.awaitedSince.Load(); since != 0 {
		return time.Since(programStart) - time.Duration(since)
	}
	return 0
}
