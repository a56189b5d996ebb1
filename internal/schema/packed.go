package schema

import (
	"bytes"
	"encoding/hex"
	"net/netip"

	"shardgate/router"
)

// IsPacked reports whether the column is one of MariaDB's that are written as text and stored as bytes. Those place its rows.
func (c *Column) IsPacked() bool { return c.Type == "uuid" || c.Type == "inet4" || c.Type == "inet6" }

// packedKeys is Table.keys for such a column. NULL is placed like a value of zeros.
func packedKeys(kind KeyKind, c Constant) (low, high router.Key, ok bool) {
	packed := pack(kind, c)
	key := router.Bytes(packed)
	return key, key, len(packed) == kind.packedWidth()
}

func (k KeyKind) packedWidth() int {
	if k == inet4Key {
		return 4
	}
	return 16
}

func pack(kind KeyKind, c Constant) []byte {
	switch {
	case c.Kind == Null:
		return make([]byte, kind.packedWidth())
	case c.Kind == Binary:
		return c.Bytes
	case c.Kind == Text && kind == uuidKey:
		return packUUID(c.Bytes)
	case c.Kind == Text:
		return packAddress(c.Bytes)
	}
	return nil
}

// packUUID reads 32 hexadecimal digits, with hyphens at the usual places or with none. It leaves other spellings to a server.
func packUUID(text []byte) []byte {
	if len(text) == 36 && text[8] == '-' && text[13] == '-' && text[18] == '-' && text[23] == '-' {
		text = bytes.ReplaceAll(text, []byte("-"), nil)
	}
	packed, err := hex.AppendDecode(nil, text)
	if err != nil {
		return nil
	}
	return packed
}

func packAddress(text []byte) []byte {
	address, err := netip.ParseAddr(string(text))
	if err != nil || address.Zone() != "" {
		return nil
	}
	return address.AsSlice()
}
