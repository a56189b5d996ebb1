package gather

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/backend"
	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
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

	errorValues []int // of ENUMs, in each of inserts
	subqueries  int   // in all of them
}

// load fills a fragment's copies. Shards that lock rows are asked in turn, so that two statements meet in the same order everywhere.
func (r *Run) load(index int) error {
	l := &loader{Run: r, Fragment: &r.Fragments[index], index: index}
	for i := 0; r.Change != nil && i < len(r.Change.Targets); i++ {
		if r.Change.Targets[i].Fragment == index {
			l.target = &r.Change.Targets[i]
		}
	}
	wanted, err := r.RowsOf(l.Fragment)
	if err != nil {
		return err
	}
	r.RowLimit = min(wanted, uint64(r.Limits.MaxRows-r.rows)+1)
	for _, turn := range turns(r.bounds(index), l.Locking) {
		var packed bool
		for _, ask := range turn {
			r.Bounds = ask.bounds
			q := r.QueryAt(l.SQL, ask.site)
			packed = len(q.Params) > 0
			q.Prepared, q.Once = packed, l.Links != nil
			if err := ask.conn.Send(q); err != nil {
				return err
			}
		}
		for _, ask := range turn {
			if err := l.read(ask, packed); err != nil {
				return err
			}
		}
	}
	r.loaded[index] = true
	if err := l.flush(); err != nil {
		return err
	}
	return l.awaitInserts()
}

func (l *loader) read(ask ask, packed bool) error {
	n, err := ask.conn.ReadReply()
	if err != nil {
		return err
	}
	columns, err := ask.conn.ReadColumns(n)
	if err == nil && l.inserts == nil {
		err = l.createCopies(columns[n-len(l.Partials):])
	}
	for err == nil {
		var payload []byte
		if payload, err = ask.conn.ReadRow(); payload == nil {
			break
		}
		if l.cells, err = wire.ParseRow(l.cells[:0], payload, columns, packed); err == nil {
			err = l.add(payload, ask.site)
		}
	}
	if err != nil {
		return err
	}
	return l.noteWarnings(ask.conn)
}

func (l *loader) noteWarnings(conn *backend.Conn) error {
	ownFaults := []uint16{3170, mysql.ER_WARN_DEPRECATED_SYNTAX} // an IN list too long for ranges, and a character set in it
	diagnostics, err := conn.Diagnostics()
	if err == nil && len(diagnostics.Conditions) == 0 {
		return l.checkStrict(diagnostics)
	}
	for _, c := range diagnostics.Conditions {
		if c.Code == mysql.ER_WARN_ALLOWED_PACKET_OVERFLOWED { // the value has become NULL
			return wire.Errorf(c.Code, "%s", c.Message)
		}
		if !slices.Contains(ownFaults, c.Code) && !slices.Contains(l.warnings.Conditions, c) {
			l.warnings.Add(c)
		}
	}
	return err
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
			l.keys[place{l.index, position}].add(column, cell)
			sql, position = append(column.Literal(sql, cell), ','), position+1
		}
		if i == 0 {
			sql = l.appendPartials(sql)
		}
		l.inserts[i] = append(strconv.AppendInt(sql, int64(l.numbers[l.Copies[0]]), 10), ')')
		size += len(l.inserts[i])
	}
	if l.numbers[l.Copies[0]]++; l.target != nil {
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

// flush sends what has been collected, and goes on while the workbench stores it.
func (l *loader) flush() error {
	if err := l.awaitInserts(); err != nil {
		return err
	}
	l.subqueries = 0
	for i, sql := range l.inserts {
		var err error
		switch l.inserts[i] = sql[:0]; {
		case len(sql) == 0:
		case l.errorValues[i] == 0:
			err = l.bench.Send(wire.Query{SQL: sql})
		default:
			err = l.storeErrorValues(sql, l.errorValues[i])
		}
		if l.errorValues[i] = 0; err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) storeErrorValues(sql []byte, n int) error {
	if err := l.awaitInserts(); err != nil {
		return err
	}
	if err := Store(l.bench, l.loading(), string(sql), n); err != nil {
		return err
	}
	return l.bench.Adapt(l.loading())
}

func (l *loader) awaitInserts() error {
	for l.bench.Busy() {
		switch _, err := l.bench.Await(); {
		case err == nil:
		case wire.Code(err) == mysql.ER_NET_PACKET_TOO_LARGE: // on which a driver would drop its connection
			return wire.Refuse("bringing this row of "+l.Copies[0].Table.Name()+" to another server", "as SQL it is longer than max_allowed_packet",
				"raise that, or leave the long column out")
		case backend.Blame(err) == nil:
			return wire.Errorf(wire.Code(err), "The rows of %s could not be brought together on one server: %v", l.Copies[0].Table.Name(), err)
		default:
			return err
		}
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
		case t.Table.Definition.Primary != nil && (column.Type != "enum" || len(cell.Data) > 0 && !column.IsErrorValue(cell)): // '' equals the error value too
			sql = column.Literal(append(sql, sqltext.QuoteName(column.Name)+" = "...), cell)
		default:
			sql = anyBytes.Literal(append(sql, column.Export(sqltext.QuoteName(column.Name), false)+" <=> "...), cell)
		}
	}
	return string(sql)
}

var anyBytes = schema.Column{Type: "blob"}
