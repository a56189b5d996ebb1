package catalog

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"shardgate/internal/backend"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// An Asker runs SQL on one connection, in utf8mb4 and with backslash escapes, and returns any rows.
type Asker func(sql string) ([][]string, error)

// AskerOf returns the Asker of a connection.
func AskerOf(ctx context.Context, conn backend.Querier) Asker {
	return func(sql string) (rows [][]string, err error) {
		err = backend.EachRow(ctx, conn, sql, nil, func(row []string) { rows = append(rows, row) })
		return rows, err
	}
}

// ExactCreate mends the text of SHOW CREATE TABLE, so that it makes the same table again. A server prints a ? for a character
// of four bytes in a default, or among the members of an ENUM or a SET.
func ExactCreate(ask Asker, shard *backend.Shard, table, create string) (string, error) {
	var s sqltext.Statement
	_ = s.Read([]byte(create), sqltext.Dialect{}) // a server wrote it
	for i, t := range s.Tokens {
		if s.Is(i-1, "_UTF8MB4") && bytes.Contains(s.Bytes(t), []byte("????")) {
			return "", wire.Refuse("copying the definition of "+table, "its server prints ???? for a character of four bytes in an expression",
				"write that text as CONVERT(X'...' USING utf8mb4)")
		}
	}
	var exact []byte
	var done int32
	for _, column := range s.Split(s.Inside(s.Find(s.All(), "("))) {
		for _, d := range doubtsIn(&s, column) {
			literal, err := d.settle(ask, shard, table)
			if err != nil {
				return "", err
			}
			exact, done = append(append(exact, create[done:d.token.Start]...), literal...), d.token.End
		}
	}
	return string(exact) + create[done:], nil
}

// A doubt is a literal in a column's definition that may not be the one that the table was made with.
type doubt struct {
	token  sqltext.Token
	column string
	stored string // SQL that stores the true value in the column
}

func doubtsIn(s *sqltext.Statement, column sqltext.Span) (doubts []doubt) {
	if s.At(column.From).Kind != sqltext.QuotedName { // it is a key or a check
		return nil
	}
	name, typ := sqltext.QuoteName(s.Name(column.From)), column.From+1
	hasMark := func(i int) bool {
		return s.At(i).Kind == sqltext.String && bytes.Contains(s.Bytes(s.At(i)), []byte("?"))
	}
	if s.Is(typ, "ENUM", "SET") {
		for n, member := range s.Split(s.Inside(typ + 1)) {
			number := uint64(n + 1)
			if s.Is(typ, "SET") {
				number = 1 << n
			}
			if hasMark(member.From) {
				doubts = append(doubts, doubt{s.At(member.From), name, fmt.Sprint(number)})
			}
		}
	}
	value := s.Find(column, "DEFAULT") + 1
	if value < column.To && s.Is(typ, "CHAR", "VARCHAR", "ENUM", "SET") && hasMark(value) {
		doubts = append(doubts, doubt{s.At(value), name, "DEFAULT"})
	}
	return doubts
}

// settle stores the value in a temporary copy of the column, and returns what it reads back.
func (d doubt) settle(ask Asker, shard *backend.Shard, table string) (literal []byte, err error) {
	sample := shard.Table("_shardgate_sample")
	none := "SELECT 0 AS _shardgate_row, " + d.column + " FROM " + shard.Table(table) + " LIMIT 0"
	if _, err := ask("CREATE TEMPORARY TABLE " + sample + " (_shardgate_row INT PRIMARY KEY) " + none); err != nil {
		return nil, err
	}
	_, errInsert := ask("INSERT INTO " + sample + " (_shardgate_row, " + d.column + ") VALUES (0, " + d.stored + ")")
	rows, errSelect := ask("SELECT " + d.column + " FROM " + sample + " LIMIT 1")
	_, errDrop := ask("DROP TEMPORARY TABLE " + sample)
	if err := cmp.Or(errInsert, errSelect, errDrop); err != nil {
		return nil, err
	}
	return sqltext.Dialect{}.AppendQuoted(nil, []byte(rows[0][0])), nil
}
