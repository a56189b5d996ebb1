package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"

	"github.com/pires/go-proxyproto"
)

// ReadProxyHeader reads the header of the PROXY protocol, version 1 or 2, if that comes next. It returns nil if a packet does.
func (c *Conn) ReadProxyHeader() (*proxyproto.Header, error) {
	size, err := c.proxyHeaderSize()
	if err != nil || size == 0 {
		return nil, err
	}
	if err := c.fill(size); err != nil {
		return nil, err
	}
	header, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(c.in[c.start:][:size]), size))
	if err != nil {
		return nil, ErrMalformed
	}
	c.start += size
	return header, nil
}

// proxyHeaderSize finds the header's end, since the library would read on into the login.
// No login starts like a header: the fourth byte of its frame is 1.
func (c *Conn) proxyHeaderSize() (int, error) {
	const maxVersion1, fixedVersion2 = 107, 16
	if err := c.fill(headerSize); err != nil {
		return 0, err
	}
	switch first := c.in[c.start:][:headerSize]; {
	case bytes.HasPrefix(proxyproto.SIGV1, first):
		for size := headerSize; size <= maxVersion1; size++ {
			if err := c.fill(size); err != nil || c.in[c.start+size-1] == '\n' {
				return size, err
			}
		}
		return 0, ErrMalformed
	case bytes.HasPrefix(proxyproto.SIGV2, first):
		if err := c.fill(fixedVersion2); err != nil {
			return 0, err
		}
		return fixedVersion2 + int(binary.BigEndian.Uint16(c.in[c.start+fixedVersion2-2:])), nil
	}
	return 0, nil
}
