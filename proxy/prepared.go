package proxy

import (
	"bytes"
	"math"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/engine"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// preparedStatements are a session's. They hold only text: each execution is planned and
// routed like any statement, and prepared on whichever backend connections it gets.
type preparedStatements struct {
	byID          map[uint32]*preparedStatement
	byName        map[string]*preparedStatement // those of PREPARE
	lastID        uint32
	latest        uint32 // the id that MariaDB's clients may call -1, or 0
	cursors       int
	textBytes     int
	longDataBytes int
}

type preparedStatement struct {
	text     sqltext.Statement
	database string
	params   []wire.Value
	columns  []wire.Column // kept only by PREPARE
	cursor   *wire.Conn    // from which the rest of an open one's rows are read
	longData map[int][]byte
	fault    error // of COM_STMT_SEND_LONG_DATA, which has no reply
}

// newPrepared checks a statement, and counts it among the session's.
func (c *client) newPrepared(text []byte) (s *preparedStatement, params, columns []wire.Column, err error) {
	all := &c.prepared
	if len(all.byID)+len(all.byName) >= c.config.Limits.MaxPreparedStatements || all.textBytes+len(text) > c.config.Limits.MaxPacketBytes {
		return nil, nil, nil, c.metrics.hit(preparedLimit, wire.Errorf(mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED,
			"A session can have limits.max_prepared_statements, which is %d, of limits.max_packet_bytes in all; close some",
			c.config.Limits.MaxPreparedStatements))
	}
	if err := c.job.Memory.Reserve(len(text)); err != nil {
		return nil, nil, nil, err
	}
	s = &preparedStatement{database: c.session.Database}
	s.text.Memory = c.job.Memory
	err = s.text.Read(bytes.Clone(text), c.currentDialect())
	switch {
	case err != nil:
	case len(s.text.Markers) > math.MaxUint16:
		err = wire.Errorf(mysql.ER_PS_MANY_PARAM, "Prepared statement contains too many placeholders")
	case s.text.Is(0, "PREPARE", "EXECUTE", "DEALLOCATE", "LOAD"):
		err = wire.ErrUnsupportedPrepared
	default:
		var d engine.Description
		d, err = c.engine.Describe(engine.Statement{Text: &s.text, Database: s.database})
		params, columns = d.Params, d.Columns
	}
	if err != nil {
		return nil, nil, nil, err
	}
	if all.byID == nil {
		all.byID, all.byName = map[uint32]*preparedStatement{}, map[string]*preparedStatement{}
	}
	s.params = make([]wire.Value, len(params))
	if err := all.keep(s); err != nil {
		return nil, nil, nil, err
	}
	return s, params, columns, nil
}

func (c *client) prepare(text []byte) error {
	all := &c.prepared
	all.latest = 0
	s, params, columns, err := c.newPrepared(text)
	if err != nil {
		return err
	}
	all.lastID++
	all.byID[all.lastID] = s
	if c.dialect.MariaDB {
		all.latest = all.lastID
	}
	// A fault of the connection shows when these are flushed.
	_ = c.conn.WritePrepared(wire.Prepared{ID: all.lastID, Params: len(params), Columns: len(columns)})
	_ = c.conn.WriteColumns(params, c.session.Status())
	_ = c.conn.WriteColumns(columns, c.session.Status())
	return nil
}

var errOtherMode = wire.Errorf(mysql.ER_NEED_REPREPARE, "Prepared statement needs to be re-prepared, as sql_mode or the character set has changed")

// suits reports whether the statement means in a dialect what it meant when it was prepared, and if so moves it there.
func (s *preparedStatement) suits(d sqltext.Dialect) bool {
	if changed, text := s.text.Dialect.Mode^d.Mode, s.text.Text; changed != 0 && (changed&(sqltext.GBK|sqltext.UTF8) != 0 && !sqltext.IsASCII(text) ||
		changed&sqltext.ANSIQuotes != 0 && bytes.Contains(text, []byte(`"`)) || changed&sqltext.NoBackslashEscapes != 0 && bytes.Contains(text, []byte(`\`)) ||
		changed&sqltext.PipesAsConcat != 0 && bytes.Contains(text, []byte("||")) || changed&sqltext.HighNotPrecedence != 0) {
		return false
	}
	s.text.Dialect = d
	return true
}

func (c *client) execute(body []byte) {
	s, rest, err := c.prepared.find(body)
	if err != nil {
		c.conclude(err)
		return
	}
	c.prepared.closeCursor(s)
	switch err := wire.ParseExecute(rest, s.params, s.longData); {
	case s.fault != nil:
		c.conclude(s.fault)
	case err != nil:
		c.conclude(err)
	case !s.suits(c.currentDialect()):
		c.conclude(errOtherMode)
	case rest[0]&mysql.CURSOR_TYPE_READ_ONLY != 0 && s.text.Is(0, "SELECT", "WITH", "TABLE", "("):
		c.openCursor(s)
	default:
		c.conclude(c.run(&s.text, s.database, s.params, true))
	}
	for i := range s.params {
		s.params[i].Data = nil
	}
	c.prepared.dropLongData(s)
}

// idIn splits a command's body into its statement's id and the rest. A client that has not waited for the reply to its prepare sends -1.
func (p *preparedStatements) idIn(body []byte) (id uint32, rest []byte, err error) {
	id, rest, err = wire.ParseStatementID(body)
	if id == math.MaxUint32 && p.latest != 0 {
		id = p.latest
	}
	return id, rest, err
}

func (p *preparedStatements) find(body []byte) (s *preparedStatement, rest []byte, err error) {
	id, rest, err := p.idIn(body)
	s = p.byID[id]
	if s == nil && err == nil {
		err = wire.Errorf(mysql.ER_UNKNOWN_STMT_HANDLER, "Unknown prepared statement handler (%d)", id)
	}
	return s, rest, err
}

func (p *preparedStatements) addLongData(body []byte, limit int) {
	s, rest, err := p.find(body)
	if err != nil || s.fault != nil {
		return
	}
	switch param, chunk, err := wire.ParseLongData(rest); {
	case err != nil || param >= len(s.params):
		s.fault = wire.Errorf(mysql.ER_WRONG_ARGUMENTS, "Incorrect arguments to COM_STMT_SEND_LONG_DATA")
	case p.longDataBytes+len(chunk) > limit:
		s.fault = wire.Errorf(mysql.ER_UNKNOWN_ERROR, "The parameters sent as long data are longer than 'limits.max_packet_bytes'")
	default:
		if err := s.text.Memory.Keep(len(chunk)); err != nil {
			p.failLongData(s, err)
			return
		}
		if s.longData == nil {
			s.longData = map[int][]byte{}
		}
		s.longData[param] = append(s.longData[param], chunk...)
		p.longDataBytes += len(chunk)
	}
}

func (p *preparedStatements) dropLongData(s *preparedStatement) {
	for _, data := range s.longData {
		p.longDataBytes -= len(data)
		s.text.Memory.Drop(len(data))
	}
	s.longData, s.fault = nil, nil
}

func (p *preparedStatements) reset(body []byte) error {
	s, _, err := p.find(body)
	if err == nil {
		p.dropLongData(s)
		p.closeCursor(s)
	}
	return err
}

func (p *preparedStatements) close(body []byte) {
	if id, _, _ := p.idIn(body); p.byID[id] != nil { // there is no reply to put an error in
		p.forget(p.byID[id])
		delete(p.byID, id)
	}
}

func (p *preparedStatements) closeAll() {
	for _, s := range p.byID {
		p.forget(s)
	}
	for _, s := range p.byName {
		p.forget(s)
	}
	*p = preparedStatements{lastID: p.lastID}
}
