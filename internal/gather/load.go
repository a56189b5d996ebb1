package gather

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"shardgate/internal/plan"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// batchBytes is the size from which an INSERT into a copy is sent.
const batchBytes = 64 << 10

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
	limit   uint64          // of the rows that it asks each site for
	scouts  bool            // it only notes their keys
	first   *batch          // if the fragment drives a page
	seen    map[string]bool // the first of its rows, if one of several equal ones is enough

	errorValues []int // of ENUMs, in each of inserts
	subqueries  int   // in all of them
}

func (r *Run) newLoader(index int) (*loader, error) {
	l := &loader{Run: r, Fragment: &r.Fragments[index], index: index}
	for i := 0; r.Change != nil && i < len(r.Change.Targets); i++ {
		if r.Change.Targets[i].Fragment == index {
			l.target = &r.Change.Targets[i]
		}
	}
	wanted, err := r.RowsOf(l.Fragment)
	if r.drives(index) {
		wanted, l.first = r.batch+1, &batch{run: r}
	} else if l.Distinct {
		l.seen = map[string]bool{}
	}
	l.limit = min(wanted, uint64(r.Limits.MaxRows-r.rows)+1)
	return l, err
}

// load fills the copies of a round's fragments.
func (r *Run) load(round []int) error {
	if len(round) > 1 && (r.mayWaitForLocks() || r.Tracing()) {
		round = round[:1] // the others come up again
	}
	if len(round) == 1 && r.Tracing() {
		defer r.Step(r.Title(round[0], func(link *plan.Link) bool { return r.usable(link) != nil }))()
	}
	var asks []*ask
	var loaders []*loader
	for _, index := range round {
		l, err := r.newLoader(index)
		if err != nil {
			return err
		}
		r.noteLoading(index)
		own := l.own(r.asksFor(index))
		if l.first != nil {
			l.limit = min(l.limit, r.shareOfSite(l.Copies[0].Table, len(own)))
		}
		asks, loaders = append(asks, own...), append(loaders, l)
	}
	err := r.askAll(asks)
	for i := 0; err == nil && i < len(round); i++ {
		r.loaded[round[i]], err = true, loaders[i].finish()
	}
	return err
}

// scout reads a fragment for its keys. Its rows do not count toward the limits, as they are read again.
func (r *Run) scout(index int, asks []*ask) error {
	defer func(rows, bytes int) { r.rows, r.bytes = rows, bytes }(r.rows, r.bytes)
	l, err := r.newLoader(index)
	if err != nil {
		return err
	}
	l.scouts = true
	if err := r.askAll(l.own(asks)); err != nil {
		return err
	}
	return l.finish()
}

// own makes some asks the loader's.
func (l *loader) own(asks []*ask) []*ask {
	for _, a := range asks {
		a.loader, a.width = l, 0
	}
	return asks
}

func (l *loader) read(a *ask) error {
	columns, err := a.conn.ReadColumns(a.width)
	if err != nil {
		return err
	}
	l.createCopies(columns[a.width-len(l.Partials):])
	for rows := uint64(1); err == nil; rows++ {
		var payload []byte
		payload, err = a.conn.ReadRow()
		if payload == nil {
			break
		}
		if l.first != nil {
			err = l.first.add(a.conn, payload, columns, a.query.Prepared, 0, len(columns))
			if err == nil && rows == l.limit {
				l.first.noteLimit()
			}
		} else if l.cells, err = wire.ParseRow(l.cells[:0], payload, columns, a.query.Prepared); err == nil {
			err = l.add(payload, a.site)
		}
	}
	return err
}

// finish follows the fragment's last row.
func (l *loader) finish() error {
	l.createCopies(nil)
	if l.first != nil {
		rows, err := l.first.cut()
		if err != nil {
			return err
		}
		for _, row := range rows {
			l.cells = row.cells
			if err := l.add(row.payload, schema.Site{}); err != nil {
				return err
			}
		}
	}
	return l.flush()
}

// isRepeat reports whether another site has sent the same row, and it is not needed twice.
func (l *loader) isRepeat(payload []byte) bool {
	const maxRows, maxBytes = 100_000, 64
	if l.seen == nil || l.seen[string(payload)] {
		return l.seen != nil
	}
	if len(l.seen) < maxRows && len(payload) <= maxBytes {
		l.seen[string(payload)], l.keyBytes = true, l.keyBytes+len(payload)+bytesPerEntry
	}
	return false
}

// createCopies does nothing the second time. partials describes the fragment's, unless their types are known.
func (l *loader) createCopies(partials []wire.Column) {
	if l.inserts != nil || l.scouts {
		return
	}
	var more string
	for i, column := range l.Partials {
		name := plan.PartialPrefix + strconv.Itoa(i)
		switch {
		case column != nil:
			more += ", " + column.Declaration(name, true)
		case wire.ClassOf(partials[i].Type) != wire.Float:
			more += fmt.Sprintf(", %s DECIMAL(65, %d)", name, partials[i].Decimals)
		case partials[i].Decimals < wire.AllDigits:
			more += fmt.Sprintf(", %s DOUBLE(255, %d)", name, partials[i].Decimals)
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
		l.create(c, more)
		more = ""
	}
	l.inserts, l.errorValues = make([][]byte, len(l.Copies)), make([]int, len(l.Copies))
}

func (l *loader) add(payload []byte, site schema.Site) error {
	if l.isRepeat(payload) {
		return nil
	}
	if err := l.count(payload, l.Copies[0].Table.Name()); err != nil {
		return err
	}
	l.noteKeys()
	if l.scouts {
		return nil
	}
	const growth = 5 // hexadecimal doubles a value, and it is in a buffer that grows, and in the connection's
	if err := l.Memory.Cover(&l.covered, 2*batchBytes+growth*len(payload)+(l.keyBytes/batchBytes+1)*batchBytes); err != nil {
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
		l.inserts[i] = append(strconv.AppendInt(sql, int64(l.counts[l.Copies[0]]), 10), ')')
		size += len(l.inserts[i])
	}
	l.counts[l.Copies[0]]++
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
			l.keyBytes += l.keys[place{l.index, position}].add(column, &l.cells[position])
			position++
		}
	}
	for i, column := range l.Partials {
		position = len(l.cells) - len(l.Partials) + i
		l.keyBytes += l.keys[place{l.index, position}].add(column, &l.cells[position])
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
