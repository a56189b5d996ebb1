package router

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strconv"
	"time"

	"shardgate/internal/collation"
)

// Key is the value of a shard key, reduced to what placement depends on.
type Key struct {
	kind     kind
	negative bool
	value    uint64 // an integer's magnitude, a time's microseconds since the year 1, or a string's hash
}

type kind uint8

const (
	integer kind = iota
	moment
	hashed
)

var yearOne = time.Time{}.UnixMicro()

// Int is the key of an integer column of any width.
func Int(n int64) Key {
	if n < 0 {
		return Key{negative: true, value: -uint64(n)}
	}
	return Key{value: uint64(n)}
}

// Uint is Int for unsigned columns. Equal numbers give equal keys.
func Uint(n uint64) Key { return Key{value: n} }

// Time is the key of a DATE or DATETIME column. Only t's wall clock counts, not its zone.
func Time(t time.Time) Key {
	_, offset := t.Zone()
	return Key{kind: moment, value: uint64(max(0, t.UnixMicro()+int64(offset)*1e6-yearOne))}
}

// Bytes is the key of a BINARY or VARBINARY column, and of the bytes of a UUID, INET4 or INET6.
func Bytes(b []byte) Key { return Key{kind: hashed, value: hash(bytes.TrimRight(b, "\x00"))} }

var (
	errCollation = errors.New("router: a key cannot have this collation")
	errCharacter = errors.New("router: the text is not UTF-8, or has a character that the collation lacks")
)

// Text is the key of a CHAR or VARCHAR column with the named collation. text is in UTF-8.
func Text(collationName string, text []byte) (Key, error) {
	c := collation.Named(collationName)
	if c == nil {
		return Key{}, errCollation
	}
	var buffer [256]byte
	canonical, ok := c.AppendCanonical(buffer[:0], text)
	if !ok {
		return Key{}, errCharacter
	}
	return Key{kind: hashed, value: hash(canonical)}, nil
}

// Digest returns a number that is the same for equal keys, in every release. Unequal ones rarely share it.
func (k Key) Digest() uint32 { return uint32(k.value^k.value>>32) + 1 }

// hash is the first 48 bits of SHA-256: few enough for a server to hold exactly in a DOUBLE.
func hash(b []byte) uint64 {
	sum := sha256.Sum256(b)
	return binary.BigEndian.Uint64(sum[:]) >> 16
}

func (k Key) position() uint64 {
	if k.kind == hashed {
		return k.value
	}
	var buffer [26]byte
	if k.kind == moment {
		return hash(k.time().AppendFormat(buffer[:0], "2006-01-02 15:04:05.000000"))
	}
	return hash(k.appendDigits(buffer[:0]))
}

func (k Key) appendDigits(dst []byte) []byte {
	if k.negative {
		dst = append(dst, '-')
	}
	return strconv.AppendUint(dst, k.value, 10)
}

func (k Key) compare(other Key) int {
	switch {
	case k.negative && other.negative:
		return cmp.Compare(other.value, k.value)
	case k.negative:
		return -1
	case other.negative:
		return 1
	}
	return cmp.Compare(k.value, other.value)
}

func (k Key) time() time.Time { return time.UnixMicro(int64(k.value) + yearOne).UTC() }

// literal writes an integer or a time as SQL.
func (k Key) literal() string {
	if k.kind == moment {
		return k.time().Format("'2006-01-02 15:04:05.999999'")
	}
	return string(k.appendDigits(nil))
}

func parseBound(text string) (Key, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return Int(n), nil
	}
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return Uint(n), nil
	}
	t, err := time.Parse(time.DateTime, text)
	return Time(t), err
}
