package write

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/shopspring/decimal"

	"shardgate/internal/backend"
	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

const questionsPerQuery = 500

// evaluate has a server work out keys and ids that are not plain literals, such as NOW() or
// UUID_TO_BIN(?). The shards then get the values in their place, so a row is stored as it was routed.
func evaluate(j *job.Job, questions []plan.Question) (answers []schema.Constant, err error) {
	j.FixClock()
	conns, err := j.Enter(nil, xa.Peek)
	if err != nil {
		return nil, err
	}
	for some := range slices.Chunk(questions, questionsPerQuery) {
		if answers, err = ask(j, conns[0], some, answers); err != nil {
			break
		}
	}
	return answers, j.Tx.Leave(err)
}

// ask selects two columns for each question: the value, and its character set.
func ask(j *job.Job, conn *backend.Conn, questions []plan.Question, answers []schema.Constant) ([]schema.Constant, error) {
	var q wire.Query
	lead := "SELECT "
	for _, question := range questions {
		before, after := "CAST(CONVERT((", ") USING utf8mb4) AS BINARY)"
		switch question.Column.KeyKind() {
		case schema.IntegerKey:
			before, after = "(", ")"
		case schema.TimeKey:
			before, after = "CAST(CAST((", fmt.Sprintf(") AS DATETIME(%d)) AS BINARY)", question.Column.Precision) // rounded as it would be stored
		case schema.BinaryKey:
			before, after = "CAST((", ") AS BINARY)"
		}
		if question.Column.IsPacked() {
			before, after = "CAST(CAST(CAST((", ") AS "+question.Column.Type+") AS CHAR CHARSET ascii) AS BINARY)"
		}
		value := question.Value
		q.SQL = append(q.SQL, slices.Concat([]byte(lead+before), value.SQL, []byte(after+", CHARSET(("), value.SQL, []byte("))"))...)
		q.Params, lead = append(append(q.Params, value.Params...), value.Params...), ", "
	}
	q.SQL, q.Prepared = append(q.SQL, " LIMIT 1"...), len(q.Params) > 0
	result, err := conn.Fetch(q)
	if code := wire.Code(err); code == mysql.ER_BAD_FIELD_ERROR || code == mysql.ER_UNKNOWN_TABLE {
		return nil, plan.UnsureKey(questions[0].Column)
	} else if err != nil {
		return nil, err
	}
	diagnostics, err := conn.Diagnostics()
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(diagnostics.Conditions, castsDoubt) {
		return nil, plan.UnsureKey(questions[0].Column)
	}
	j.Diagnostics.Merge(diagnostics)
	for i, question := range questions {
		answer := constantOf(question.Column, &result.Rows[0][2*i], string(result.Rows[0][2*i+1].Data) == "binary")
		if answer.Kind == schema.Unknown {
			return nil, plan.UnsureKey(question.Column)
		}
		answers = append(answers, answer)
	}
	return answers, nil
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
