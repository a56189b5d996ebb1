// Package wire reads and writes the packets of the MySQL protocol.
//
// Decoders never copy: what they return points into their input, and a packet
// from [Conn.ReadPacket] is valid only until the next read. Both sides of the
// proxy negotiate classic EOF packets, so a result can be relayed as it is.
package wire

import (
	"io"
	"net"
	"sync/atomic"
	"time"
)

const (
	headerSize = 4
	maxFrame   = 1<<24 - 1 // a frame of this size is continued by the next one

	smallBuffer  = 4 << 10
	streamBuffer = 64 << 10

	// ReadPatience is how long a client may pause in the middle of a command.
	ReadPatience = 30 * time.Second

	// stallTimeout ends a peer that stops reading in the middle of a large message.
	stallTimeout = 10 * time.Minute
)

// Conn frames packets over a socket. It is for one goroutine, except for Close, StopReading, StopSpilling, Stall and HasHungUp.
type Conn struct {
	socket net.Conn
	raw    stream        // the cheapest way to the socket
	stream io.ReadWriter // raw, or TLS over it
	limit  int           // largest payload that may be read, in bytes

	in         []byte
	start, end int // the unread bytes of in
	out        []byte
	writeErr   error // once a write fails, all later ones do
	spilled    bool  // part of what was written since the last Flush has been sent
	sequence   uint8
	spilling   atomic.Bool // such a part is being sent

	meter           Meter
	charged, copied int          // bytes that the meter has granted for in, and for copies of payloads
	awaitedSince    atomic.Int64 // see Stall
}

type stream interface {
	io.ReadWriter
	isQuiet() bool
	// ask writes a request to a peer that has nothing to say until it has read it all, then waits for something to read.
	ask(request []byte) error
	// listen calls step now, and each time that more has come since it last began, while it returns true. It may do nothing.
	listen(step func() (wait bool))
	// readNow is for step. It returns 0 for any fault, and drained if nothing is left to read, not even the end.
	readNow(p []byte) (n int, drained bool)
}

// NewConn frames socket, and refuses payloads over limit bytes.
func NewConn(socket net.Conn, limit int) *Conn {
	raw := newStream(socket)
	return &Conn{socket: socket, raw: raw, stream: raw, limit: limit, in: make([]byte, smallBuffer)}
}

// SetLimit changes the largest payload that may be read.
func (c *Conn) SetLimit(limit int) { c.limit = limit }

// SetDeadline bounds reads and writes. The zero time lifts the bound.
func (c *Conn) SetDeadline(t time.Time) {
	_ = c.socket.SetDeadline(t) // fails only on a closed socket, which the next read reports
}

// StopReading makes reads fail, also one in progress. Any goroutine may call it.
func (c *Conn) StopReading() { _ = c.socket.SetReadDeadline(time.Now()) } // a closed socket fails them too

// StopSpilling fails the write of a long reply, if one is in progress. Any goroutine may call it.
func (c *Conn) StopSpilling() {
	if c.spilling.Load() {
		_ = c.socket.SetWriteDeadline(time.Now()) // a closed socket fails it too
	}
}

// Close closes the socket, which interrupts a read or write in progress.
func (c *Conn) Close() { _ = c.socket.Close() }

// Resume continues through a layer, such as TLS, that was set up over the socket earlier.
func (c *Conn) Resume(layer io.ReadWriter) { c.stream = layer }

// Upgrade layers a protocol such as TLS over the socket. Bytes that were
// already read ahead are the first that the new layer sees.
func (c *Conn) Upgrade(layer func(net.Conn) net.Conn) {
	c.stream = layer(&readAhead{Conn: c.socket, stream: c.stream, unread: c.in[c.start:c.end]})
	c.in, c.start, c.end = make([]byte, smallBuffer), 0, 0
}

type readAhead struct {
	net.Conn
	stream io.ReadWriter
	unread []byte
}

func (r *readAhead) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		return r.stream.Read(p)
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *readAhead) Write(p []byte) (int, error) { return r.stream.Write(p) }

// ExpectSequence sets the number of the next packet: 0 before a command, 1
// before the reply to one.
func (c *Conn) ExpectSequence(n uint8) { c.sequence = n }

// Sequence returns the number of the next packet.
func (c *Conn) Sequence() uint8 { return c.sequence }

// ReadPacket returns the next payload, joined from as many frames as it takes. The error may be a [Dropped].
func (c *Conn) ReadPacket() ([]byte, error) {
	size := 0     // payload bytes joined so far, which follow the first header
	consumed := 0 // bytes of frames read so far
	for {
		if err := c.await(consumed, headerSize); err != nil {
			return nil, err
		}
		header := c.in[c.start+consumed:]
		n := int(header[0]) | int(header[1])<<8 | int(header[2])<<16
		expected := c.sequence
		c.sequence = header[3] + 1
		if header[3] != expected && !c.isFarewell(consumed, n) {
			return nil, ErrOutOfOrder
		}
		if size+n > c.limit {
			c.start += consumed
			return nil, ErrPacketTooLarge
		}
		if err := c.await(consumed, headerSize+n); err != nil {
			return nil, err
		}
		frames := c.in[c.start:c.end]
		if consumed > 0 {
			copy(frames[headerSize+size:], frames[consumed+headerSize:][:n])
		}
		size += n
		consumed += headerSize + n
		if n < maxFrame {
			c.start += consumed
			return frames[headerSize : headerSize+size : headerSize+size], nil
		}
	}
}

// await reads until n bytes are buffered after the consumed ones of a packet's earlier frames.
func (c *Conn) await(consumed, n int) error {
	if consumed+n <= streamBuffer {
		return c.fill(consumed + n)
	}
	refusal, err := c.fillLarge(consumed + n)
	if refusal != nil {
		return c.drop(consumed, refusal)
	}
	return err
}

// SkipPacket drops the packet that was just refused, so that its sender gets to read the refusal.
func (c *Conn) SkipPacket() error {
	for n := maxFrame; n == maxFrame; {
		if err := c.fill(headerSize); err != nil {
			return err
		}
		n, c.sequence = int(littleEndian(c.in[c.start:][:3])), c.in[c.start+3]+1
		for left := headerSize + n; left > 0; {
			if err := c.fill(1); err != nil {
				return err
			}
			skipped := min(left, c.end-c.start)
			c.start, left = c.start+skipped, left-skipped
			c.shrinkTo(streamBuffer)
		}
	}
	return nil
}

// isFarewell reports whether the frame at offset is an error. A server that
// hangs up sends its reason with whatever number it had reached.
func (c *Conn) isFarewell(offset, size int) bool {
	first := c.start + offset + headerSize
	return size > 0 && first < c.end && c.in[first] == headerError
}

// fill reads until n unread bytes are buffered. They must fit the buffer, or one of streamBuffer.
// It reads no further ahead than such a buffer could keep.
func (c *Conn) fill(n int) error {
	for c.end-c.start < n {
		if c.start == c.end || c.end == len(c.in) {
			c.makeRoom()
		}
		read, err := c.stream.Read(c.in[c.end:min(len(c.in), c.start+n+streamBuffer)])
		c.end += read
		if err != nil && read == 0 {
			return err
		}
	}
	return nil
}

func (c *Conn) makeRoom() {
	unread := c.in[c.start:c.end]
	if wasFilled := c.end == len(c.in); wasFilled && len(c.in) < streamBuffer {
		c.in = make([]byte, streamBuffer)
	}
	c.start, c.end = 0, copy(c.in, unread)
}

// IsQuiet reports whether the peer is still connected and has sent nothing.
func (c *Conn) IsQuiet() bool { return c.start == c.end && c.raw.isQuiet() }

// WritePacket buffers one payload, given in parts.
func (c *Conn) WritePacket(parts ...[]byte) error {
	left := 0
	for _, part := range parts {
		left += len(part)
	}
	var part []byte
	for {
		frame := min(left, maxFrame)
		c.out = append(c.out, byte(frame), byte(frame>>8), byte(frame>>16), c.sequence)
		c.sequence++
		for room := frame; room > 0; {
			for len(part) == 0 {
				part, parts = parts[0], parts[1:]
			}
			n := min(room, len(part), streamBuffer)
			c.out = append(c.out, part[:n]...)
			part, room = part[n:], room-n
			if len(c.out) >= streamBuffer {
				c.spill()
			}
		}
		left -= frame
		if frame < maxFrame {
			return c.writeErr
		}
	}
}

func (c *Conn) spill() {
	_ = c.socket.SetWriteDeadline(time.Now().Add(stallTimeout)) // a closed socket fails the write too
	c.spilling.Store(true)
	_ = c.Flush() // kept in writeErr
	c.spilling.Store(false)
	_ = c.socket.SetWriteDeadline(time.Time{})
	c.spilled = true
}

// Flush sends what is buffered.
func (c *Conn) Flush() error {
	if c.writeErr == nil && len(c.out) > 0 {
		_, c.writeErr = c.stream.Write(c.out)
	}
	c.out, c.spilled = c.out[:0], false
	return c.writeErr
}

// Rewind drops what has been written since the last Flush, and makes sequence the next
// packet's number. It reports false, and does neither, if some of that has been sent.
func (c *Conn) Rewind(sequence uint8) bool {
	if !c.spilled {
		c.out, c.sequence = c.out[:0], sequence
	}
	return !c.spilled
}

// Ask is Flush for a request that is the only one awaiting a reply. It saves the
// attempt to read that would come too early. A fault shows when the reply is read.
func (c *Conn) Ask() {
	if c.writeErr == nil && len(c.out) > 0 && !c.spilled && c.stream == c.raw {
		c.writeErr, c.out = c.raw.ask(c.out), c.out[:0]
	}
	_ = c.Flush()
}

// WriteRow is WritePacket for one payload.
func (c *Conn) WriteRow(payload []byte) error { return c.WritePacket(payload) }
