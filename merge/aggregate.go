package merge

import (
	"bytes"
	"math"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/shopspring/decimal"

	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// An aggregate adds up the shards' partial results for one group at a time. Its columns are indexes into a row.
type aggregate struct {
	plan.Aggregate
	definition *wire.Column
	packed     bool
	key        order
	distinct   *distinctValues // nil unless it has DISTINCT

	empty   bool   // no partial result so far has had a value
	counter uint64 // a count, or bits
	exact   decimal.Decimal
	float   float64
	extreme heldRow
}

func (s *scatter) newAggregate(p plan.Aggregate) (a *aggregate, err error) {
	a = &aggregate{Aggregate: p, packed: s.Prepared, extreme: heldRow{account: s.Memory}}
	a.Column, a.Extreme, a.Sum, a.Count = s.column(p.Column), s.column(p.Extreme), s.column(p.Sum), s.column(p.Count)
	a.definition = &s.columns[a.Column]
	switch class := wire.ClassOf(a.definition.Type); {
	case p.Function == plan.Min || p.Function == plan.Max:
		p.Key.Descending = p.Function == plan.Max
		a.key, err = s.order([]plan.SortKey{p.Key})
	case (p.Function == plan.Sum || p.Function == plan.Average) != (class == wire.Decimal || class == wire.Float), class == wire.Bytes:
		err = plan.NeedsGather("this aggregate over several shards", "its partial results are not of the usual type", "CAST its argument to a number")
	case class == wire.Float && p.Distinct != nil && a.definition.Decimals < wire.AllDigits:
		err = plan.NeedsGather("a DISTINCT sum of DOUBLE(m, d) values over several shards",
			"the server rounds them before it compares them", "CAST them to DECIMAL")
	case class == wire.Float:
		a.Sum = s.column(p.FloatSum)
		if p.Distinct != nil {
			p.Distinct = []plan.SortKey{{Column: p.FloatSum}}
		}
	}
	if p.Distinct != nil && err == nil {
		a.distinct = &distinctValues{sorted: p.Sorted, budget: &s.budget}
		a.distinct.keys, err = s.order(p.Distinct)
	}
	return a, err
}

func (a *aggregate) reset() {
	a.empty, a.counter, a.exact, a.float = true, 0, decimal.Decimal{}, 0
	if a.Function == plan.BitAnd {
		a.counter = math.MaxUint64
	}
	if a.distinct != nil {
		a.distinct.reset()
	}
}

func integer(v *wire.Value) uint64 {
	_, magnitude := v.Integer()
	return magnitude
}

func (a *aggregate) add(cells []wire.Value) error {
	partial := &cells[a.Column]
	if partial.Null {
		return nil
	}
	if a.distinct != nil {
		if a.Function == plan.Count && integer(partial) > 1 { // the shard has taken two values for one
			return errOutOfOrder
		}
		if isNew, err := a.distinct.add(cells); !isNew {
			return err
		}
	}
	switch a.Function {
	case plan.Count:
		a.counter += integer(partial)
	case plan.BitAnd:
		a.counter &= integer(partial)
	case plan.BitOr:
		a.counter |= integer(partial)
	case plan.BitXor:
		a.counter ^= integer(partial)
	case plan.Min, plan.Max:
		if a.empty || a.key.compare(cells, a.extreme.cells) < 0 {
			if err := a.extreme.holdWithKey(a.Extreme, a.key[0].column, cells); err != nil {
				return err
			}
		}
	default:
		if err := a.addSum(cells); err != nil {
			return err
		}
	}
	a.empty = false
	return nil
}

// clamped is what a value becomes that does not fit DECIMAL(65, 30).
var clamped = []byte(strings.Repeat("9", 35) + ".")

func (a *aggregate) addSum(cells []wire.Value) error {
	if a.Function == plan.Average {
		a.counter += integer(&cells[a.Count])
	}
	if wire.ClassOf(a.definition.Type) == wire.Float {
		a.float += cells[a.Sum].Float()
		return nil
	}
	if a.Divided && bytes.Contains(cells[a.Sum].Data, clamped) {
		return plan.NeedsGather("a sum of quotients with over 35 digits over several shards", "its decimals cannot all be fetched", "ROUND the quotients")
	}
	partial, err := decimal.NewFromString(string(cells[a.Sum].Data))
	a.exact = a.exact.Add(partial)
	return err
}

// finish puts the result into a group's row, which holds the NULL or zero of an empty group already.
func (a *aggregate) finish(cells []wire.Value) error {
	switch {
	case a.empty:
	case a.Function == plan.Min || a.Function == plan.Max:
		cells[a.Column], cells[a.key[0].column] = a.extreme.cells[a.Extreme], a.extreme.cells[a.key[0].column]
	case a.Function != plan.Sum && a.Function != plan.Average:
		cells[a.Column] = wire.Cell(a.definition, strconv.AppendUint(nil, a.counter, 10), a.packed)
	case wire.ClassOf(a.definition.Type) == wire.Decimal:
		cells[a.Column] = wire.Cell(a.definition, []byte(a.exactResult()), a.packed)
	case math.IsInf(a.float, 0):
		return wire.Errorf(mysql.ER_DATA_OUT_OF_RANGE, "DOUBLE value is out of range in '%s'", a.definition.Name)
	default:
		cells[a.Column] = wire.FloatCell(a.definition, a.float/float64(max(a.counter, 1)), a.packed)
	}
	return nil
}

// exactResult rounds half away from zero. But the server divides in words of nine digits
// and drops the rest, so an average whose scale fills its words is truncated instead.
func (a *aggregate) exactResult() string {
	result, scale := a.exact, int32(a.definition.Decimals)
	if a.Function == plan.Average {
		digits := (scale + 8) / 9 * 9
		if a.Divided {
			digits += 9
		}
		result, _ = result.QuoRem(decimal.NewFromUint64(a.counter), digits)
	}
	return result.StringFixed(scale)
}

// distinctValues remembers the values of one group: all of them, or only the last if equal ones arrive together.
type distinctValues struct {
	keys   order
	sorted bool
	budget *budget

	seen           map[string]struct{}
	bytes          int
	last, identity []byte
	covered        int // for those two
}

func (d *distinctValues) reset() {
	d.budget.used -= d.bytes
	d.seen, d.bytes, d.last = nil, 0, d.last[:0]
}

func (d *distinctValues) add(cells []wire.Value) (isNew bool, err error) {
	if err := d.budget.account.Cover(&d.covered, 2*sizeOf(cells)); err != nil {
		return false, err
	}
	d.identity = d.keys.appendIdentity(d.identity[:0], cells)
	if d.sorted {
		d.last, d.identity = d.identity, d.last
		return string(d.last) != string(d.identity), nil
	}
	if _, found := d.seen[string(d.identity)]; found {
		return false, nil
	}
	if d.seen == nil {
		d.seen = map[string]struct{}{}
	}
	const entryBytes = 48 // a map's own, at its emptiest
	d.seen[string(d.identity)] = struct{}{}
	d.bytes += len(d.identity) + entryBytes
	err = d.budget.take(len(d.identity) + entryBytes)
	return err == nil, err
}
