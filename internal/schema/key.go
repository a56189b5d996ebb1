package schema

import (
	"errors"
	"math"
	"time"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/router"
)

// ErrUnsure means that only a server can tell which key a value becomes.
var ErrUnsure = errors.New("the value is not in the key's canonical form")

// AddEqual adds the shards that can hold a row whose key equals c. It reports false if any shard can.
func (t *Table) AddEqual(shards *ShardSet, c Constant) bool {
	if c.Kind == Null {
		return true
	}
	low, high, ok := t.keys(c)
	if !ok {
		return false
	}
	for _, key := range [...]router.Key{low, high} {
		if shard, exists := t.router.Shard(key); exists {
			shards.Add(t.shards[shard])
		}
		if low == high {
			break
		}
	}
	return true
}

// KeyDigest returns the shard of the rows whose key equals c, and a number that is the same for equal keys. That is 0 if it cannot tell.
func (t *Table) KeyDigest(c Constant) (shard int, digest uint32) {
	low, high, ok := t.keys(c)
	if !ok || low != high {
		return 0, 0
	}
	index, exists := t.router.Shard(low)
	if !exists {
		return 0, 0
	}
	return t.shards[index], max(1, low.Digest())
}

// Bound is one end of a range of keys. An Unknown value leaves that end open.
type Bound struct {
	Value     Constant
	Exclusive bool
}

var endOfTime = time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)

// AddBetween adds the shards that can hold a row whose key is in a range. It reports false if any shard can.
func (t *Table) AddBetween(shards *ShardSet, from, to Bound) bool {
	var low, high router.Key
	switch t.Key.KeyKind() {
	case IntegerKey:
		low, high = router.Int(math.MinInt64), router.Uint(math.MaxUint64)
	case TimeKey:
		low, high = router.Time(time.Time{}), router.Time(endOfTime)
	default:
		return false
	}
	if key, _, ok := t.keys(t.inclusive(from, +1)); ok {
		low = key
	}
	if _, key, ok := t.keys(t.inclusive(to, -1)); ok {
		high = key
	}
	return t.router.Between(low, high, func(shard int) { shards.Add(t.shards[shard]) })
}

// inclusive moves an exclusive bound to the next value that the key can have, where that is simple.
func (t *Table) inclusive(b Bound, direction int) Constant {
	if !b.Exclusive {
		return b.Value
	}
	if t.Key.KeyKind() == TimeKey {
		if at, ok := b.Value.asTime(); ok && at.Truncate(t.Key.resolution()).Equal(at) {
			return Constant{Kind: Time, Time: at.Add(time.Duration(direction) * t.Key.resolution())}
		}
	} else if n := b.Value.AsInteger(); n.Kind == Integer && !n.Negative && n.Magnitude > 0 && n.Magnitude < math.MaxUint64 {
		n.Magnitude += uint64(direction)
		return n
	}
	return b.Value
}

// Place returns the shard for a row whose key is given the value c.
// A value that the column cannot hold goes where the server would put it outside strict mode.
func (t *Table) Place(c Constant) (int, error) {
	if c.Kind == Null && t.placesNullAsZero() {
		shard, _ := t.router.Shard(router.Uint(0))
		return t.shards[shard], nil
	}
	low, high, ok := t.keys(t.Key.Fit(c))
	if !ok {
		return 0, ErrUnsure
	}
	shard, exists := t.router.Shard(low)
	if high != low { // MySQL rounds a time, and MariaDB truncates it
		switch other, otherExists := t.router.Shard(high); {
		case other == shard && otherExists == exists:
		case t.IsSplit: // where it is common
			return 0, ErrUnsure
		default:
			return 0, wire.Refuse("this value of "+t.Key.Name, "its shard depends on how the server rounds it", "give it with the column's own precision")
		}
	}
	if !exists && t.IsSplit {
		return 0, wire.Errorf(mysql.ER_NO_PARTITION_FOR_GIVEN_VALUE,
			`Table '%s' has no month for this value of %s; its split's "from" and "ahead" say which it has`, t.Name(), t.Key.Name)
	} else if !exists {
		return 0, wire.Errorf(mysql.ER_NO_PARTITION_FOR_GIVEN_VALUE,
			"Table '%s' has no range for this value of %s; append a range to its rule", t.Name(), t.Key.Name)
	}
	return t.shards[shard], nil
}

// keys returns the least and the greatest key that c can stand for. They differ only for a time with excess decimals.
func (t *Table) keys(c Constant) (low, high router.Key, ok bool) {
	switch kind := t.Key.KeyKind(); kind {
	case IntegerKey:
		c = c.AsInteger()
		low, ok = router.Uint(c.Magnitude), c.Kind == Integer
		if c.Negative {
			low, ok = router.Int(int64(-c.Magnitude)), c.Magnitude <= 1<<63
		}
	case TimeKey:
		at, ok := c.asTime()
		floor := at.Truncate(t.Key.resolution())
		if floor.Equal(at) || t.Key.Type == "date" && at.Round(time.Second).Day() == at.Day() { // only a second's decimals are rounded
			return router.Time(floor), router.Time(floor), ok
		}
		return router.Time(floor), router.Time(floor.Add(t.Key.resolution())), ok
	case BinaryKey:
		low, ok = router.Bytes(c.Bytes), c.Kind == Text || c.Kind == Binary
	case uuidKey, inet4Key, inet6Key:
		return packedKeys(kind, c)
	default:
		if c.Kind == Text || c.Kind == Binary && sqltext.IsASCII(c.Bytes) {
			var err error
			low, err = router.Text(string(kind), c.Bytes)
			ok = err == nil
		}
	}
	return low, low, ok
}

// resolution is the step between the values of a DATE or DATETIME column.
func (c *Column) resolution() time.Duration {
	if c.Type == "date" {
		return 24 * time.Hour
	}
	return time.Second / time.Duration(math.Pow10(c.Precision))
}

// Fit clamps or cuts a value to what the column can hold. NULL is placed like the type's zero, and a zero date like the first date.
func (c *Column) Fit(value Constant) Constant {
	switch kind := c.KeyKind(); {
	case kind == IntegerKey && value.Kind == Null:
		return Constant{Kind: Integer}
	case kind == TimeKey && (value.Kind == Null || value.IsInYearZero()):
		return Constant{Kind: Time}
	case c.IsPacked():
	case value.Kind == Null:
		return Constant{Kind: Text}
	case kind == IntegerKey:
		value = value.AsInteger()
		least, greatest := c.Limits()
		if value.Negative {
			greatest = least
		}
		value.Magnitude = min(value.Magnitude, greatest)
	case kind == BinaryKey:
		value.Bytes = value.Bytes[:min(len(value.Bytes), c.Length)]
	case kind != TimeKey && len(value.Bytes) > c.Length:
		end := 0
		for n := 0; n < c.Length && end < len(value.Bytes); n++ {
			_, size := utf8.DecodeRune(value.Bytes[end:])
			end += size
		}
		value.Bytes = value.Bytes[:end]
	}
	return value
}
