package reshard

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/replication"

	"shardgate/internal/schema"
	"shardgate/internal/wire"
)

// A watch is a physical table whose changes matter.
type watch struct {
	columns   []schema.Column
	reactions []reaction
	leftover  *leftover // nil unless it is one
}

// isUpdate reports whether an event's images come in pairs. That includes a partial update of JSON, whose Type is unknown to the library.
func isUpdate(e *replication.RowsEvent) bool { return e.ColumnBitmap2 != nil }

func isDelete(e *replication.RowsEvent) bool { return e.Type() == replication.EnumRowsEventTypeDelete }

// setsOff reports whether the change to one of an event's rows may have caused a reaction.
func (w *watch) setsOff(r reaction, e *replication.RowsEvent, row int) bool {
	switch {
	case r.referenced == nil:
		return true
	case r.onDelete:
		return isDelete(e)
	}
	return isUpdate(e) && w.mayChange(e, row, r.referenced)
}

// note adds the rows that an event may have changed.
func (w *watch) note(c changes, e *replication.RowsEvent) {
	for _, r := range w.reactions {
		if e.Rows == nil {
			c.add(r.selector, "")
		}
		for i := range e.Rows {
			if w.setsOff(r, e, i) {
				c.add(r.selector, w.tuple(e, i, r.from))
			}
		}
	}
}

// noteDirectWrites adds the rows that an event has written to a leftover, unless they surely are no strays.
// MySQL 9.6 and later log what a foreign key has done, in a statement that has changed another table too.
func (w *watch) noteDirectWrites(c changes, e *replication.RowsEvent, mayBeCascade bool) {
	if isDelete(e) {
		if w.leftover.switched && (!mayBeCascade || !w.leftover.table.own.Definition.CascadesDeletes()) {
			w.noteDirectDeletes(c, e)
		}
		return
	}
	if e.Rows == nil {
		w.doubtStrays(c)
		w.doubtIfUnused(c)
	}
	for i := range e.Rows {
		if isUpdate(e) && (i%2 == 0 || mayBeCascade && w.changesOnly(e, i, w.leftover.cascaded)) {
			continue
		}
		if w.isOwn(e, i) {
			continue
		}
		if keyed := w.tuple(e, i, w.leftover.keyed); keyed != "" {
			c.add(w.leftover.written, keyed)
		} else {
			c.add(w.leftover.updated, w.tuple(e, i, w.leftover.primary))
		}
	}
}

// noteDirectDeletes adds the rows that an event has deleted from a leftover, unless they surely were no strays.
func (w *watch) noteDirectDeletes(c changes, e *replication.RowsEvent) {
	if e.Rows == nil {
		w.doubtDeletes(c)
	}
	for i := range e.Rows {
		if w.isOwn(e, i) {
			continue
		}
		if keyed := w.tuple(e, i, w.leftover.keyed); keyed != "" {
			c.add(w.leftover.deleted, keyed)
		}
	}
}

func (w *watch) isOwn(e *replication.RowsEvent, row int) bool {
	return w.leftover.isOwn(func(column int) (any, bool) { return w.value(e, row, column) })
}

// doubtStrays notes that any stray may have been written, by a change whose rows are not known.
func (w *watch) doubtStrays(c changes) {
	switch l := w.leftover; {
	case l == nil:
	case l.switched:
		c.add(l.written, "")
	default:
		c.add(l.untold, "")
	}
}

// doubtDeletes notes that any original may have been deleted since the switch.
func (w *watch) doubtDeletes(c changes) {
	if w.leftover != nil && w.leftover.switched {
		c.add(w.leftover.deleted, "")
	}
}

// doubtIfUnused takes a change of unknown rows for a direct write, if clients do not use the table.
func (w *watch) doubtIfUnused(c changes) {
	if w.leftover != nil && !w.leftover.isShared() {
		c.add(w.leftover.written, "")
	}
}

// mayChange reports whether the update that has an image may have changed one of some columns.
func (w *watch) mayChange(e *replication.RowsEvent, row int, columns []int) bool {
	return slices.ContainsFunc(columns, func(column int) bool {
		if slices.Contains(e.SkippedColumns[row|1], column) {
			return false
		}
		before, known := w.value(e, row&^1, column)
		after, _ := w.value(e, row|1, column)
		return !known || !reflect.DeepEqual(before, after)
	})
}

// changesOnly reports whether the update that has an image has changed no stored column but some.
func (w *watch) changesOnly(e *replication.RowsEvent, row int, columns []int) bool {
	for i := range w.columns {
		if !w.columns[i].Generated && !slices.Contains(columns, i) && w.mayChange(e, row, []int{i}) {
			return false
		}
	}
	return true
}

// value returns a column of a row's image, if the event tells it. What a minimal image leaves out after an update has stayed.
func (w *watch) value(e *replication.RowsEvent, row, column int) (value any, known bool) {
	switch {
	case len(e.Rows[row]) < len(w.columns):
		return nil, false
	case !slices.Contains(e.SkippedColumns[row], column):
		return e.Rows[row][column], true
	case isUpdate(e) && row%2 == 1:
		return w.value(e, row-1, column)
	}
	return nil, false
}

// tuple returns some values of a row, or "" if the event does not tell them.
func (w *watch) tuple(e *replication.RowsEvent, row int, columns []int) tuple {
	var text []byte
	for _, column := range columns {
		value, known := w.value(e, row, column)
		if !known {
			return ""
		}
		text = append(appendLiteral(text, &w.columns[column], value), '\n')
	}
	return tuple(text)
}

// fixedLengths are those of MariaDB's types that a binary log has as BINARY.
var fixedLengths = map[string]int{"uuid": 16, "inet6": 16, "inet4": 4}

// appendLiteral appends SQL that a column equals where it has a value of the binary log, which knows few of its type's traits.
func appendLiteral(dst []byte, column *schema.Column, value any) []byte {
	var data []byte
	switch v := value.(type) {
	case nil:
		return append(dst, "NULL"...)
	case string:
		data = []byte(v)
	case []byte:
		data = v
	case float32:
		return strconv.AppendFloat(dst, float64(v), 'e', -1, 64)
	case float64:
		return strconv.AppendFloat(dst, v, 'e', -1, 64)
	default:
		return appendInteger(dst, column, reflect.ValueOf(v))
	}
	length := fixedLengths[column.Type]
	if column.Type == "binary" {
		length = column.Length
	}
	data = append(data[:len(data):len(data)], make([]byte, max(0, length-len(data)))...)
	if fixedLengths[column.Type] > 0 {
		return fmt.Appendf(dst, "X'%x'", data)
	}
	return column.Literal(dst, &wire.Value{Data: data})
}

func appendInteger(dst []byte, column *schema.Column, v reflect.Value) []byte {
	switch {
	case v.CanUint():
		return strconv.AppendUint(dst, v.Uint(), 10)
	case column.Unsigned:
		_, greatest := column.Limits()
		return strconv.AppendUint(dst, uint64(v.Int())&greatest, 10)
	case column.Type == "bit":
		return strconv.AppendUint(dst, uint64(v.Int()), 10)
	}
	return strconv.AppendInt(dst, v.Int(), 10)
}
