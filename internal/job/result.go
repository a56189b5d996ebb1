package job

import (
	"bytes"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/wire"
)

// Sink takes a statement's results: the client's connection, or the store behind a cursor. A fault of it shows again with every later call.
type Sink interface {
	WriteColumnCount(n int) error
	WriteColumn(column *wire.Column, more ...byte) error
	WriteEOF(warnings, status uint16) error
	WriteRow(payload []byte) error

	// Rewind takes back all that has been written since Sequence returned a number, and reports whether it could.
	Sequence() uint8
	Rewind(sequence uint8) bool
}

// Relay runs a query on one shard, and passes any rows to the sink without decoding them.
func (j *Job) Relay(conn *backend.Conn, q wire.Query) error {
	if j.Plan.Effects == nil {
		return j.relay(conn, q)
	}
	if err := j.Prime(conn); err != nil {
		return err
	}
	return j.Absorb(conn, j.relay(conn, q))
}

// RelayMore relays a result of so many columns that one of several shards has begun. Its rows continue those of the last.
func (j *Job) RelayMore(conn *backend.Conn, columns int) (err error) {
	if j.HasRows {
		_, err = conn.ReadColumns(columns)
	} else {
		err = j.relayColumns(conn, columns)
	}
	if err != nil {
		return err
	}
	return j.RelayRows(conn)
}

func (j *Job) relay(conn *backend.Conn, q wire.Query) error {
	columns, err := conn.Ask(q)
	if err == nil && j.isOtherWidth(columns) {
		return j.dropUneven(conn, columns)
	}
	for ; err == nil && columns > 0; columns, err = conn.ReadReply() {
		if err := j.relayColumns(conn, columns); err != nil {
			return err
		}
		if err := j.RelayRows(conn); err != nil {
			return err
		}
		if !conn.Busy() {
			break
		}
		// A procedure has more to say.
		j.HasRows = false
		_ = j.Sink.WriteEOF(conn.End.Warnings, j.Session.Status()|conn.End.Status&(mysql.SERVER_MORE_RESULTS_EXISTS|mysql.SERVER_PS_OUT_PARAMS))
	}
	if err != nil {
		return err
	}
	return j.Collect(conn)
}

// relayColumns ignores faults of the client's connection, which show again with the first row.
func (j *Job) relayColumns(conn *backend.Conn, n int) error {
	j.HasRows = true
	_ = j.Sink.WriteColumnCount(n)
	defer func() { j.column = wire.Column{} }()
	for i := range n {
		var err error
		if j.column, err = conn.ReadColumn(); err != nil {
			return err
		}
		j.relabel(&j.column, i, n)
		_ = j.Sink.WriteColumn(&j.column)
	}
	status, err := conn.EndColumns()
	_ = j.Sink.WriteEOF(0, j.Session.Status()|status&(mysql.SERVER_MORE_RESULTS_EXISTS|mysql.SERVER_PS_OUT_PARAMS))
	return err
}

// relabel restores the name of a split table, and one that a server has made from an expression with a parameter written out in it.
func (j *Job) relabel(column *wire.Column, i, n int) {
	j.NameLogically(column)
	if len(j.Described) == n && bytes.Contains(j.Described[i].Name, []byte("?")) {
		column.Name = j.Described[i].Name
	}
}

// RelayRows passes the rest of a result to the sink.
func (j *Job) RelayRows(conn *backend.Conn) error {
	for {
		row, err := conn.ReadRow()
		if row == nil {
			return err
		}
		if err := j.WriteRow(row); err != nil {
			conn.Close() // there is nobody to read the rest for
			return err
		}
	}
}

// WriteColumns starts a result.
func (j *Job) WriteColumns(columns []wire.Column) error {
	j.HasRows = true
	_ = j.Sink.WriteColumnCount(len(columns)) // a fault shows again below
	for i := range columns {
		j.relabel(&columns[i], i, len(columns))
		_ = j.Sink.WriteColumn(&columns[i])
	}
	return j.Sink.WriteEOF(0, j.Session.Status())
}

// WriteRow adds a row to the result.
func (j *Job) WriteRow(payload []byte) error {
	j.Sent++
	return j.Sink.WriteRow(payload)
}

// WriteResult writes a result that has been fetched in the client's protocol.
func (j *Job) WriteResult(result backend.Result) error {
	err := j.WriteColumns(result.Columns)
	for _, cells := range result.Rows {
		err = j.WriteRow(wire.AppendRow(nil, cells, j.Prepared))
	}
	return err
}

// WriteTable writes a small result that the proxy has made itself. In a column that may be NULL, "" is.
func (j *Job) WriteTable(columns []wire.Column, rows [][]string) error {
	err := j.WriteColumns(columns)
	for _, row := range rows {
		cells := make([]wire.Value, len(row))
		for i, text := range row {
			cells[i] = wire.Cell(&columns[i], []byte(text), j.Prepared)
			cells[i].Null = text == "" && columns[i].Flags&mysql.NOT_NULL_FLAG == 0
		}
		err = j.WriteRow(wire.AppendRow(nil, cells, j.Prepared))
	}
	return err
}
