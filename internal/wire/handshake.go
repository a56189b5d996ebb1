package wire

import (
	"encoding/binary"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// Greeting is the packet with which a server opens a connection.
type Greeting struct {
	Version      string
	ConnectionID uint32
	Salt         []byte // 20 bytes, none of them zero
	Capabilities uint32
	Extended     uint32 // MariaDB's further capabilities, which clients read only in the absence of CLIENT_LONG_PASSWORD
	Collation    byte
	Status       uint16
	Plugin       string
}

// WriteGreeting buffers a greeting.
func (c *Conn) WriteGreeting(g Greeting) error {
	p := append([]byte{mysql.ClassicProtocolVersion}, g.Version+"\x00"...)
	p = binary.LittleEndian.AppendUint32(p, g.ConnectionID)
	p = append(append(p, g.Salt[:8]...), 0)
	p = binary.LittleEndian.AppendUint16(p, uint16(g.Capabilities))
	p = binary.LittleEndian.AppendUint16(append(p, g.Collation), g.Status)
	p = binary.LittleEndian.AppendUint16(p, uint16(g.Capabilities>>16))
	p = append(append(p, byte(len(g.Salt)+1)), make([]byte, 6)...)
	p = binary.LittleEndian.AppendUint32(p, g.Extended)
	return c.WritePacket(p, g.Salt[8:], []byte("\x00"+g.Plugin+"\x00"))
}

// WriteAuthSwitch buffers a request to prove the password with another plugin.
func (c *Conn) WriteAuthSwitch(plugin string, salt []byte) error {
	return c.WritePacket([]byte{headerEOF}, []byte(plugin+"\x00"), salt, []byte{0})
}

// Login is a client's answer to the greeting. It holds copies.
type Login struct {
	Capabilities uint32 // those that both sides have
	Collation    byte
	WantsTLS     bool // the rest follows once TLS is up

	User, Database, Plugin string
	Proof                  []byte
}

// ParseLogin decodes a client's answer to a greeting that offered the given capabilities.
func ParseLogin(payload []byte, offered uint32) (Login, error) {
	d := decoder{rest: payload}
	claimed := uint32(d.fixed(4))
	d.take(4) // the client's own packet limit
	l := Login{Capabilities: claimed & offered, Collation: byte(d.fixed(1)), Plugin: mysql.AUTH_NATIVE_PASSWORD}
	d.take(23)
	if d.truncated || claimed&mysql.CLIENT_PROTOCOL_41 == 0 {
		return l, ErrMalformed
	}
	if len(d.rest) == 0 && claimed&mysql.CLIENT_SSL != 0 {
		l.WantsTLS = true
		return l, nil
	}
	l.User = string(d.terminated())
	if l.Capabilities&mysql.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA != 0 {
		l.Proof = append(l.Proof, d.counted()...)
	} else {
		l.Proof = append(l.Proof, d.take(d.fixed(1))...)
	}
	if l.Capabilities&mysql.CLIENT_CONNECT_WITH_DB != 0 {
		l.Database = string(d.terminated())
	}
	if l.Capabilities&mysql.CLIENT_PLUGIN_AUTH != 0 {
		l.Plugin = string(d.terminated())
	}
	return l, d.err()
}

// ParseChangeUser decodes the body of COM_CHANGE_USER, from a client that has logged in before.
func ParseChangeUser(body []byte, first Login) (Login, error) {
	d := decoder{rest: body}
	l := Login{Capabilities: first.Capabilities, Collation: first.Collation, Plugin: mysql.AUTH_NATIVE_PASSWORD, User: string(d.terminated())}
	l.Proof = append(l.Proof, d.take(d.fixed(1))...)
	l.Database = string(d.terminated())
	if len(d.rest) >= 2 {
		if collation := d.fixed(2); collation < 256 {
			l.Collation = byte(collation)
		}
	}
	if len(d.rest) > 0 && l.Capabilities&mysql.CLIENT_PLUGIN_AUTH != 0 {
		l.Plugin = string(d.terminated())
	}
	return l, d.err()
}
