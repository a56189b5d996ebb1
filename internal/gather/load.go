package gather

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/session"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
	"shardgate/xa"
)

// batchBytes is the size from which an INSERT into a copy is sent.
const batchBytes = 256 << 10

// maxErrorValues keeps the warnings of one such INSERT within what a reply can count.
const maxErrorValues = 50_000

// A loader passes the rows of one fragment to its copies.
type loader struct {
	*Run
	*plan.Fragment
	index   int
	target  *plan.Target
	inserts [][]byte // by copy
	cells   []wire.Value
	scouts  bool // it only notes their keys

	errorValues []int // of ENUMs, in each of inserts
	subqueries  int   // in all of them
}

// startLoading returns the loader of a fragment, and readies the binding for its queries.
func (r *Run) startLoading(index int) (*loader, error) {
	l := &loader{Run: r, Fragment: &r.Fragments[index], index: index}
	for i := 0; r.Change != nil && i < len(r.Change.Targets); i++ {
		if r.Change.Targets[i].Fragment == index {
			l.target = &r.Change.Targets[i]
		}
	}
	wanted, err := r.RowsOf(l.Fragment)
	r.RowLimit = min(wanted, uint64(r.Limits.MaxRows-r.rows)+1)
	return l, err
}

// load fills a fragment's copies.
func (r *Run) load(index int) error {
	l, err := r.startLoading(index)
	if err != nil {
		return err
	}
	if err := l.loadInTurns(r.bounds(index)); err != nil {
		return err
	}
	r.loaded[index] = true
	return l.flush()
}

// scout reads a fragment for its keys. Its rows do not count toward the limits, as they are read again.
func (r *Run) scout(index int, asks []ask) error {
	defer func(rows, bytes int) { r.rows, r.bytes = rows, bytes }(r.rows, r.bytes)
	l, err := r.startLoading(index)
	if err != nil {
		return err
	}
	l.scouts = true
	return l.loadInTurns(asks)
}

func (l *loader) loadInTurns(asks []ask) error {
	for _, turn := range turns(asks, l.locksRowsOf(l.Fragment)) {
		if err := l.loadFrom(turn); err != nil {
			return err
		}
	}
	return nil
}

// loadFrom asks some shards at once, and then reads their rows.
func (l *loader) loadFrom(asks []ask) error {
	conns := make([]*backend.Conn, len(asks))
	for i, ask := range asks {
		conns[i] = ask.conn
	}
	widths, packed := make([]int, len(asks)), make([]bool, len(asks))
	err := l.Shards.FanOut(conns, xa.LockOrder, func(i int) (err error) {
		q := l.OwnQuery(func() wire.Query {
			l.Bounds = asks[i].bounds
			return l.QueryAt(l.SQL, asks[i].site)
		})
		packed[i] = len(q.Params) > 0
		q.Prepared, q.Once = packed[i], l.Links != nil
		widths[i], err = conns[i].Ask(q)
		return err
	})
	for i := 0; err == nil && i < len(asks); i++ {
		err = l.read(asks[i], widths[i], packed[i])
	}
	if err != nil || l.scouts {
		return err
	}
	return l.readWarnings(conns)
}

func (r *Run) readWarnings(conns []*backend.Conn) (err error) {
	warnings := make([]session.Diagnostics, len(conns))
	if slices.ContainsFunc(conns, func(conn *backend.Conn) bool { return conn.End.Warnings > 0 }) {
		err = r.Shards.FanOut(conns, xa.Once, func(i int) (err error) {
			warnings[i], err = conns[i].Diagnostics()
			return err
		})
	}
	for i := 0; err == nil && i < len(conns); i++ {
		err = r.noteWarnings(warnings[i])
	}
	return err
}

func (l *loader) read(ask ask, n int, packed bool) error {
	columns, err := ask.conn.ReadColumns(n)
	if err == nil && l.inserts == nil && !l.scouts {
		err = l.createCopies(columns[n-len(l.Partials):])
	}
	for err == nil {
		var payload []byte
		payload, err = ask.conn.ReadRow()
		if payload == nil {
			break
		}
		if l.cells, err = wire.ParseRow(l.cells[:0], payload, columns, packed); err == nil {
			err = l.add(payload, ask.site)
		}
	}
	return err
}

func (r *Run) noteWarnings(diagnostics session.Diagnostics) error {
	ownFaults := []uint16{3170, mysql.ER_WARN_DEPRECATED_SYNTAX} // an IN list too long for ranges, and a character set in it
	if len(diagnostics.Conditions) == 0 {
		return r.checkStrict(diagnostics)
	}
	for _, c := range diagnostics.Conditions {
		if c.Code == mysql.ER_WARN_ALLOWED_PACKET_OVERFLOWED { // the value has become NULL
			return wire.Errorf(c.Code, "%s", c.Message)
		}
		if !slices.Contains(ownFaults, c.Code) && !slices.Contains(r.warnings.Conditions, c) {
			r.warnings.Add(c)
		}
	}
	return nil
}

func (l *loader) createCopies(partials []wire.Column) error {
	var more string
	for i, column := range l.Partials {
		name := plan.PartialPrefix + strconv.Itoa(i)
		switch decimals := partials[i].Decimals; {
		case column != nil:
			more += ", " + column.Declaration(name, true)
		case wire.ClassOf(partials[i].Type) != wire.Float:
			more += fmt.Sprintf(", %s DECIMAL(65, %d)", name, decimals)
		case decimals < wire.AllDigits:
			more += fmt.Sprintf(", %s DOUBLE(255, %d)", name, decimals)
		default:
			more += ", " + name + " DOUBLE"
		}
		if l.Hidden {
			more += " INVISIBLE"
		}
	}
	for _, c := range l.Copies {
		if slices.Contains(l.created, c) { // by a fragment from other shards
			continue
		}
		if err := l.create(c, more); err != nil {
			return err
		}
		more = ""
	}
	l.inserts, l.errorValues = make([][]byte, len(l.Copies)), make([]int, len(l.Copies))
	return nil
}

func (l *loader) add(payload []byte, site schema.Site) error {
	if err := l.count(payload, l.Copies[0].Table.Name()); err != nil {
		return err
	}
	l.noteKeys()
	if l.scouts {
		return nil
	}
	const growth = 5 // hexadecimal doubles a value, and it is in a buffer that grows, and in the connection's
	if err := l.Memory.Cover(&l.covered, 2*batchBytes+growth*len(payload)); err != nil {
		return err
	}
	position, size := 0, 0
	for i, c := range l.Copies {
		sql := append(l.startRow(i), '(')
		for _, column := range c.Columns {
			cell := &l.cells[position]
			if err := column.CheckExported(cell); err != nil {
				return err
			}
			if column.IsErrorValue(cell) {
				l.errorValues[i]++
			}
			l.subqueries += column.Subqueries(cell)
			sql, position = append(column.Literal(sql, cell), ','), position+1
		}
		if i == 0 {
			sql = l.appendPartials(sql)
		}
		l.inserts[i] = append(strconv.AppendInt(sql, int64(l.numbers[l.Copies[0]]), 10), ')')
		size += len(l.inserts[i])
	}
	l.numbers[l.Copies[0]]++
	if l.target != nil {
		const bytesPerOrigin = 64
		origin := Origin{site, identity(l.target, l.cells)}
		if err := l.Memory.Reserve(bytesPerOrigin + len(origin.Identity)); err != nil {
			return err
		}
		l.Origins[l.index] = append(l.Origins[l.index], origin)
	}
	if size < batchBytes && slices.Max(l.errorValues) < maxErrorValues && l.subqueries < schema.MaxSubqueries {
		return nil
	}
	return l.flush()
}

func (l *loader) noteKeys() {
	position := 0
	for _, c := range l.Copies {
		for _, column := range c.Columns {
			l.keys[place{l.index, position}].add(column, &l.cells[position])
			position++
		}
	}
}

func (l *loader) startRow(i int) []byte {
	sql := l.inserts[i]
	if len(sql) > 0 {
		return append(sql, ',')
	}
	sql = fmt.Appendf(sql, "INSERT INTO %s (", l.Copies[i].Name)
	for _, column := range l.Copies[i].Columns {
		sql = append(append(sql, sqltext.QuoteName(column.Name)...), ',')
	}
	for n := 0; i == 0 && n < len(l.Partials); n++ {
		sql = fmt.Appendf(sql, "%s%d,", plan.PartialPrefix, n)
	}
	return append(sql, plan.RowColumn+") VALUES "...)
}

func (l *loader) appendPartials(sql []byte) []byte {
	for i, column := range l.Partials {
		switch cell := &l.cells[len(l.cells)-len(l.Partials)+i]; {
		case column != nil:
			sql = column.Literal(sql, cell)
		case cell.Null:
			sql = append(sql, "NULL"...)
		case wire.ClassOf(cell.Type) == wire.Float:
			sql = strconv.AppendFloat(sql, cell.Float(), 'e', -1, 64)
		case wire.ClassOf(cell.Type) == wire.Integer:
			_, count := cell.Integer()
			sql = strconv.AppendUint(sql, count, 10)
		default:
			sql = append(sql, cell.Data...)
		}
		sql = append(sql, ',')
	}
	return sql
}

// flush hands what has been collected to the workbench.
func (l *loader) flush() error {
	l.subqueries = 0
	for i, sql := range l.inserts {
		if len(sql) == 0 {
			continue
		}
		if err := l.store(sql, l.errorValues[i]); err != nil {
			return err
		}
		l.inserts[i], l.errorValues[i] = sql[:0], 0
	}
	return nil
}

// identity returns a condition for one row. Without a primary key, that has all its columns, byte for byte.
func identity(t *plan.Target, cells []wire.Value) string {
	var sql []byte
	for i, place := range t.Identity {
		if i > 0 {
			sql = append(sql, " AND "...)
		}
		switch column, cell := t.Columns[place], &cells[place]; {
		case column.Type == "char" && bytes.HasSuffix(cell.Data, []byte(" ")): // PAD_CHAR_TO_FULL_LENGTH has filled it up
			sql = appendTrimmed(sql, column, cell, t.Table.Definition.Primary != nil)
		case t.Table.Definition.Primary != nil && (column.Type != "enum" || len(cell.Data) > 0 && !column.IsErrorValue(cell)): // '' equals the error value too
			sql = column.Literal(append(sql, sqltext.QuoteName(column.Name)+" = "...), cell)
		default:
			sql = anyBytes.Literal(append(sql, column.Export(sqltext.QuoteName(column.Name), false)+" <=> "...), cell)
		}
	}
	return string(sql)
}

func appendTrimmed(sql []byte, column *schema.Column, cell *wire.Value, isKey bool) []byte {
	name, value := sqltext.QuoteName(column.Name), "RTRIM("+string(column.Literal(nil, cell))+")"
	if !isKey {
		name, value = column.Export(name, false), column.Export(value, false)
	}
	return append(sql, name+" = "+value...)
}

var anyBytes = schema.Column{Type: "blob"}
