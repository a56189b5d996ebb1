package wire

// HasUnread reports whether more has arrived than the packets that have been read. It does not look at the socket.
func (c *Conn) HasUnread() bool { return c.start < c.end }
