package merge

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// An order compares rows as the server's ORDER BY does.
type order []sortKey

type sortKey struct {
	column     int
	class      wire.Class
	padding    []byte // for weights: what the shorter of two is filled up with
	descending bool
}

// order learns from the open streams how to compare their rows by some keys.
func (s *scatter) order(keys []plan.SortKey) (order, error) {
	var sample []wire.Value
	if i := slices.IndexFunc(s.streams, func(s *stream) bool { return s.row.payload != nil }); i >= 0 {
		sample = s.streams[i].row.cells
	}
	return s.newOrder(keys, s.columns, s.column(0), sample)
}

// newOrder returns the order of rows whose hidden columns start at the given one. sample is any such row, if there is one.
func (s *scatter) newOrder(keys []plan.SortKey, columns []wire.Column, hidden int, sample []wire.Value) (order, error) {
	return orderOf(s.Job, s.streams[0].conn.Shard, s.Prepared, keys, columns, hidden, sample)
}

// orderOf is newOrder for a result from some shard. packed says that it is in the binary protocol.
func orderOf(j *job.Job, shard *backend.Shard, packed bool, keys []plan.SortKey, columns []wire.Column, hidden int, sample []wire.Value) (order, error) {
	o := make(order, len(keys))
	for i, key := range keys {
		k := sortKey{column: hidden + key.Column, descending: key.Descending}
		k.class = wire.ClassOf(columns[k.column].Type)
		collation := key.Collation
		if key.Form == plan.Unweighed && k.class == wire.Bytes {
			return nil, errIncomparable
		}
		if key.Form == plan.Untyped || key.Form == plan.Unweighed {
			if err := checkComparable(&columns[k.column], packed); err != nil {
				return nil, err
			}
			if k.class == wire.Bytes && sample != nil {
				collation = string(sample[k.column+2].Data)
			}
		}
		if collation != "" && collation != "binary" {
			var err error
			if k.padding, err = j.Shards.Padding(collation, shard); err != nil {
				return nil, err
			}
			if key.Form == plan.Untyped {
				k.column++
			}
		}
		o[i] = k
	}
	return o, nil
}

var errIncomparable = plan.NeedsGather("ordering or grouping by an expression of this type over several shards",
	"the proxy cannot compare it as the server does", "CAST it to a number or a string, or restrict the shard key to one shard")

// checkComparable refuses an expression whose value, as it is sent, does not tell its place in the order.
func checkComparable(c *wire.Column, packed bool) error {
	switch {
	case c.Type == mysql.MYSQL_TYPE_JSON, c.Type == mysql.MYSQL_TYPE_GEOMETRY, c.Type == mysql.MYSQL_TYPE_BIT, c.Flags&(mysql.ENUM_FLAG|mysql.SET_FLAG) != 0,
		!packed && (c.Type == mysql.MYSQL_TYPE_FLOAT || c.Type == mysql.MYSQL_TYPE_DOUBLE && c.Decimals < wire.AllDigits):
		return errIncomparable
	}
	return nil
}

// appendIdentity appends bytes that are equal for two rows exactly if they compare equal.
func (o order) appendIdentity(dst []byte, cells []wire.Value) []byte {
	for _, key := range o {
		switch v := &cells[key.column]; {
		case v.Null:
			dst = append(dst, 0)
		case key.class == wire.Float:
			dst = binary.BigEndian.AppendUint64(append(dst, 1), math.Float64bits(v.Float()+0)) // -0 + 0 is 0
		default:
			data := v.Data
			for len(key.padding) > 0 && bytes.HasSuffix(data, key.padding) {
				data = data[:len(data)-len(key.padding)]
			}
			dst = append(mysql.AppendLengthEncodedInteger(append(dst, 1), uint64(len(data))), data...)
		}
	}
	return dst
}

func (o order) compare(a, b []wire.Value) int {
	for i := range o {
		key := &o[i]
		if c := key.compare(&a[key.column], &b[key.column]); c != 0 && key.descending {
			return -c
		} else if c != 0 {
			return c
		}
	}
	return 0
}

// surelyFollows reports whether b is not before a, also for a server that sorts by the first sureBytes of each key.
func (o order) surelyFollows(a, b []wire.Value, sureBytes int) bool {
	for i := range o {
		key := &o[i]
		x, y := &a[key.column], &b[key.column]
		if c := key.compare(x, y); c != 0 {
			overlong := key.class == wire.Bytes && min(len(x.Data), len(y.Data)) >= sureBytes && bytes.Equal(x.Data[:sureBytes], y.Data[:sureBytes])
			return c > 0 == key.descending && !overlong
		}
	}
	return true
}

func (k *sortKey) compare(a, b *wire.Value) int {
	if a.Null || b.Null {
		return compareBools(b.Null, a.Null)
	}
	switch k.class {
	case wire.Integer:
		if len(a.Data) == len(b.Data) && isPlainDigits(a) && isPlainDigits(b) { // as most are, which spares parsing them
			return bytes.Compare(a.Data, b.Data)
		}
		aNegative, x := a.Integer()
		bNegative, y := b.Integer()
		return signed(aNegative, bNegative, cmp.Compare(x, y))
	case wire.Decimal:
		return compareDecimals(a.Data, b.Data)
	case wire.Float:
		return cmp.Compare(a.Float(), b.Float())
	case wire.Duration:
		return cmp.Compare(a.Duration(), b.Duration())
	case wire.DateTime:
		if len(a.Data) == len(b.Data) && !a.Packed && !b.Packed { // which spares parsing them
			return bytes.Compare(a.Data, b.Data)
		}
		return a.Moment().Compare(b.Moment())
	default:
		return comparePadded(a.Data, b.Data, k.padding)
	}
}

func isPlainDigits(v *wire.Value) bool { return !v.Packed && len(v.Data) > 0 && v.Data[0] != '-' }

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// signed compares two numbers, given their signs and how their magnitudes compare.
func signed(aNegative, bNegative bool, magnitudes int) int {
	if aNegative && bNegative {
		return -magnitudes
	}
	return cmp.Or(compareBools(bNegative, aNegative), magnitudes)
}

// compareDecimals works on the digits, as a number from a library would cost allocations for every row.
func compareDecimals(a, b []byte) int {
	split := func(text []byte) (negative bool, whole, fraction []byte) {
		digits, negative := bytes.CutPrefix(text, []byte("-"))
		whole, fraction, _ = bytes.Cut(digits, []byte("."))
		whole, fraction = bytes.TrimLeft(whole, "0"), bytes.TrimRight(fraction, "0")
		return negative && len(whole)+len(fraction) > 0, whole, fraction
	}
	aNegative, aWhole, aFraction := split(a)
	bNegative, bWhole, bFraction := split(b)
	return signed(aNegative, bNegative, cmp.Or(cmp.Compare(len(aWhole), len(bWhole)), bytes.Compare(aWhole, bWhole), bytes.Compare(aFraction, bFraction)))
}

// comparePadded compares weights as if the shorter went on with spaces. Trimming would not do: a tab sorts before a space.
func comparePadded(a, b, padding []byte) int {
	if len(a) < len(b) {
		return -comparePadded(b, a, padding)
	}
	if c := bytes.Compare(a[:len(b)], b); c != 0 || len(padding) == 0 {
		return cmp.Or(c, cmp.Compare(len(a), len(b)))
	}
	for i, c := range a[len(b):] {
		if space := padding[i%len(padding)]; c != space {
			return cmp.Compare(c, space)
		}
	}
	return 0
}
