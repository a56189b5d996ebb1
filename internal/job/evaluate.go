package job

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/shopspring/decimal"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

const questionsPerQuery = 500

// Evaluate has a server work out keys and ids that are not plain literals, such as NOW() or
// UUID_TO_BIN(?). The shards then get the values in their place, so a row is stored as it was routed.
// If only storing a value shows what it becomes, the statement is gathered.
func Evaluate(j *Job, questions []plan.Question) (answers []schema.Constant, err error) {
	j.FixClock()
	conns, err := j.Enter(nil, xa.Peek)
	if err != nil {
		return nil, err
	}
	err = j.Prime(conns[0])
	for some := range slices.Chunk(questions, questionsPerQuery) {
		if err == nil {
			answers, err = ask(j, conns[0], some, answers)
		}
	}
	return answers, j.Tx.Leave(err)
}

// ask selects three columns for each question: the value, its character set, and a NULL of its own type.
func ask(j *Job, conn *backend.Conn, questions []plan.Question, answers []schema.Constant) ([]schema.Constant, error) {
	var q wire.Query
	lead := "SELECT "
	for _, question := range questions {
		for _, format := range [...]string{conversionFor(question.Column), "CHARSET((%s))", "IF(FALSE, (%s), NULL)"} {
			q.SQL = fmt.Appendf(q.SQL, lead+format, question.Value.SQL)
			q.Params, lead = append(q.Params, question.Value.Params...), ", "
		}
	}
	q.SQL, q.Prepared = append(q.SQL, " LIMIT 1"...), len(q.Params) > 0
	result, err := conn.Fetch(q)
	if code := wire.Code(err); code == mysql.ER_BAD_FIELD_ERROR || code == mysql.ER_UNKNOWN_TABLE {
		return nil, OrGathered(j, plan.UnsureKey(questions[0].Column))
	} else if err != nil {
		return nil, err
	}
	diagnostics, err := conn.Diagnostics()
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(diagnostics.Conditions, castsDoubt) {
		return nil, OrGathered(j, plan.UnsureKey(questions[0].Column))
	}
	j.Diagnostics.Merge(diagnostics)
	for i, question := range questions {
		answer := constantOf(question.Column, &result.Rows[0][3*i], string(result.Rows[0][3*i+1].Data) == "binary")
		isFloat := wire.ClassOf(result.Columns[3*i+2].Type) == wire.Float // which a column of strings writes with the digits that fit
		if answer.Kind == schema.Unknown || isFloat && question.Column.Length > 0 {
			return nil, OrGathered(j, plan.UnsureKey(question.Column))
		}
		answers = append(answers, answer)
	}
	return answers, nil
}

// conversionFor returns the format of SQL that gives a value in the form which constantOf reads.
func conversionFor(column *schema.Column) string {
	switch kind := column.KeyKind(); {
	case column.IsPacked():
		return "CAST(CAST(CAST((%s) AS " + column.Type + ") AS CHAR CHARSET ascii) AS BINARY)"
	case kind == schema.IntegerKey:
		return "(%s)"
	case kind == schema.TimeKey: // rounded as it would be stored
		return "CAST(CAST((%s) AS DATETIME(" + strconv.Itoa(column.Precision) + ")) AS BINARY)"
	case kind == schema.BinaryKey:
		return "CAST((%s) AS BINARY)"
	}
	return "CAST(CONVERT((%s) USING utf8mb4) AS BINARY)"
}

// OrGathered has an INSERT gathered, so that a server converts its values by storing them in a copy. If that has been done, it returns the error.
func OrGathered(j *Job, err error) error {
	if j.HasStoredValues {
		return err
	}
	return &plan.GatherNeeded{Why: err}
}

// castsDoubt reports whether a warning might have been an error, had the server been storing the value.
func castsDoubt(c session.Condition) bool {
	const oddDelimiter, superfluousDelimiter = 4095, 4096
	return c.Level != "Note" && c.Code != oddDelimiter && c.Code != superfluousDelimiter && c.Code != mysql.ER_WARN_DEPRECATED_SYNTAX
}

func constantOf(column *schema.Column, v *wire.Value, wasBinary bool) schema.Constant {
	switch kind := column.KeyKind(); {
	case v.Null:
		return schema.Constant{Kind: schema.Null}
	case column.IsPacked():
		return schema.Constant{Kind: schema.Text, Bytes: v.Data}
	case kind == schema.IntegerKey:
		return roundedInteger(v, wasBinary)
	case kind == schema.BinaryKey:
		return schema.Constant{Kind: schema.Binary, Bytes: v.Data}
	case kind == schema.TimeKey:
		moment, _ := wire.ParseMoment(v.Data)
		if t, ok := moment.Time(); ok {
			return schema.Constant{Kind: schema.Time, Time: t}
		}
		if text := (schema.Constant{Kind: schema.Text, Bytes: v.Data}); text.IsInYearZero() {
			return text
		}
	case !wasBinary || sqltext.IsASCII(v.Data) || strings.HasPrefix(column.Collation, "utf8"): // bytes are stored unconverted
		return schema.Constant{Kind: schema.Text, Bytes: v.Data}
	}
	return schema.Constant{}
}

// roundedInteger rounds as an integer column does: a DECIMAL away from zero, a DOUBLE to even.
func roundedInteger(v *wire.Value, wasBinary bool) schema.Constant {
	text := v.Data
	switch class := wire.ClassOf(v.Type); {
	case class == wire.Integer:
		negative, magnitude := v.Integer()
		return schema.Constant{Kind: schema.Integer, Negative: negative, Magnitude: magnitude}
	case class == wire.Float:
		return schema.FloatConstant(math.RoundToEven(v.Float())).AsInteger()
	case class == wire.Decimal:
		if d, err := decimal.NewFromString(string(text)); err == nil {
			text = []byte(d.Round(0).String())
		}
	case class != wire.Bytes || wasBinary: // X'37' is 55 or 7, depending on the server
		return schema.Constant{}
	}
	return schema.Constant{Kind: schema.Text, Bytes: text}.AsInteger()
}
