package schema

import (
	"math"
	"strconv"
	"time"

	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// Constant is a literal or a parameter, as far as the proxy is sure what it means.
type Constant struct {
	Kind      ConstantKind
	Negative  bool
	Magnitude uint64 // of an Integer or a WholeFloat
	Bytes     []byte // of Text or Binary
	Time      time.Time
}

// ConstantKind classifies a Constant.
type ConstantKind uint8

// The kinds of constant.
const (
	Unknown ConstantKind = iota // only a server can tell
	Null
	Integer
	WholeFloat // a floating-point number that is exactly an integer
	Text       // in UTF-8
	Binary
	Time
)

// exactInFloat is the magnitude from which a DOUBLE no longer tells neighbouring integers apart.
const exactInFloat = 1 << 53

// FloatConstant returns the constant for a floating-point number.
func FloatConstant(f float64) Constant {
	if f != math.Trunc(f) || math.Abs(f) >= exactInFloat {
		return Constant{}
	}
	return Constant{Kind: WholeFloat, Negative: f < 0, Magnitude: uint64(math.Abs(f))}
}

// AsInteger returns the constant as an Integer if a server surely reads it as one, and an Unknown otherwise.
func (c Constant) AsInteger() Constant {
	switch c.Kind {
	case Integer, WholeFloat:
		return Constant{Kind: Integer, Negative: c.Negative, Magnitude: c.Magnitude}
	case Text:
		if negative, magnitude, ok := wire.ParseInteger(c.Bytes); ok {
			return Constant{Kind: Integer, Negative: negative, Magnitude: magnitude}
		}
	}
	return Constant{}
}

// IsLarge reports whether the constant is an integer that may be confused with another when compared as a DOUBLE.
func (c Constant) IsLarge() bool { return c.AsInteger().Magnitude >= exactInFloat }

// IsInYearZero reports whether the constant is the text of a zero date, or of another that sorts before all real ones.
func (c Constant) IsInYearZero() bool {
	moment, ok := wire.ParseMoment(c.Bytes)
	return c.Kind == Text && ok && moment.Year == 0
}

func (c Constant) asTime() (time.Time, bool) {
	if c.Kind != Text {
		return c.Time, c.Kind == Time
	}
	moment, ok := wire.ParseMoment(c.Bytes)
	t, exists := moment.Time()
	return t, ok && exists
}

// SQL writes the constant as a literal.
func (c Constant) SQL() string {
	switch c.Kind {
	case Integer, WholeFloat:
		if c.Negative {
			return "-" + strconv.FormatUint(c.Magnitude, 10)
		}
		return strconv.FormatUint(c.Magnitude, 10)
	case Text:
		return sqltext.QuoteText(string(c.Bytes))
	case Binary:
		return sqltext.QuoteBytes(c.Bytes)
	case Time:
		return c.Time.Format("'2006-01-02 15:04:05.999999'")
	}
	return "NULL"
}
