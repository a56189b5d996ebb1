package ddl

import (
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/job"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// createLike writes out the definition for CREATE TABLE ... LIKE, where one of the two tables has schema.RootColumn and the other must not get it.
func createLike(j *job.Job, like *plan.Like) error {
	site := schema.Site{Shard: like.Model.Holders.First()}
	conns, err := j.Enter([]int{site.Shard}, xa.Peek)
	if err != nil {
		return err
	}
	on := &shardConn{Conn: conns[0], job: j, number: site.Shard}
	text, err := on.exactDefinition(like.Model.NameAt(site))
	err = j.Tx.Leave(err)
	if err != nil {
		return err
	} else if text == "" {
		return wire.Errorf(mysql.ER_NO_SUCH_TABLE, "Table '%s.%s' doesn't exist", j.Plan.Database.Name, like.Model.Name())
	}
	q := wire.Query{Prepared: j.Prepared}
	j.Append(&q, like.Head)
	q.SQL, err = appendLikeness(q.SQL, schema.WithoutRoot(text), j.Statement.Dialect)
	if err != nil {
		return err
	}
	return j.Nested(q)
}

// appendLikeness appends what LIKE takes of a definition in UTF-8, as a session is to read it.
func appendLikeness(sql []byte, create string, dialect sqltext.Dialect) ([]byte, error) {
	var s sqltext.Statement
	_ = s.Read([]byte(create), sqltext.Dialect{}) // a server wrote it
	isMisread := dialect.Mode&sqltext.UTF8 == 0 && !sqltext.IsASCII([]byte(create)) ||
		dialect.Mode&sqltext.NoBackslashEscapes != 0 && strings.Contains(create, `\`)
	open := s.Find(s.All(), "(")
	if isMisread || s.Is(1, "ALGORITHM") {
		return nil, wire.Refuse("this CREATE TABLE ... LIKE", "a table with a parent is copied by its text, which this session cannot read as a table's",
			"write out the definition")
	}
	separator := " ("
	for _, item := range s.Split(s.Inside(open)) {
		if s.Is(item.From, "CONSTRAINT") && s.Is(item.From+2, "FOREIGN") {
			continue
		}
		end := s.At(item.To).Start                             // past any comment that a server runs
		if s.Is(item.From, "CONSTRAINT") && !dialect.MariaDB { // which names the checks anew
			item.From += 2
		}
		sql, separator = append(sql, separator+create[s.At(item.From).Start:end]...), ", "
	}
	return append(sql, create[s.At(s.After(open)-1).Start:]...), nil
}
