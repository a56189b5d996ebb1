package merge

import (
	"bytes"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/memory"
	"shardgate/internal/wire"
)

// A heldRow owns copies of cells, in buffers that it uses again.
type heldRow struct {
	account *memory.Account
	cells   []wire.Value
	buffers [][]byte
}

func (h *heldRow) hold(column int, from []wire.Value) (err error) {
	if h.cells == nil {
		h.cells, h.buffers = make([]wire.Value, len(from)), make([][]byte, len(from))
	}
	buffer, data := h.buffers[column][:0], from[column].Data
	if len(data) > cap(buffer) {
		if buffer, err = memory.Grow(h.account, buffer, len(data)); err != nil {
			return err
		}
	}
	h.buffers[column] = append(buffer, data...)
	h.cells[column] = from[column]
	h.cells[column].Data = h.buffers[column]
	return nil
}

// holdWithKey holds a value and its key, in one copy if they are the same bytes.
func (h *heldRow) holdWithKey(value, key int, from []wire.Value) error {
	if err := h.hold(value, from); err != nil {
		return err
	}
	if !bytes.Equal(from[value].Data, from[key].Data) {
		return h.hold(key, from)
	}
	h.cells[key] = from[key]
	h.cells[key].Data = h.buffers[value]
	return nil
}

func (h *heldRow) holdKeys(keys order, from []wire.Value) (err error) {
	for i := 0; err == nil && i < len(keys); i++ {
		err = h.hold(keys[i].column, from)
	}
	return err
}

func (h *heldRow) holdAll(from []wire.Value) (err error) {
	for column := 0; err == nil && column < len(from); column++ {
		err = h.hold(column, from)
	}
	return err
}

// A budget counts the bytes that a statement holds beyond a row or two per shard.
type budget struct {
	used, limit int

	account *memory.Account
	covered int // the most that it has used, which is reserved there
}

func (b *budget) take(bytes int) error {
	b.used += bytes
	if b.used > b.limit {
		return wire.Errorf(mysql.ER_OUT_OF_SORTMEMORY,
			"The statement needs more than merge.max_memory_bytes, %d, to sort its groups or tell its distinct values apart; "+
				"add a LIMIT, order by the grouping columns, or raise the setting", b.limit)
	}
	return b.account.Cover(&b.covered, b.used)
}

// sizeOf returns the most that the payload of a row can take.
func sizeOf(cells []wire.Value) int {
	const mostBytesPerLength = 10
	size := 2
	for i := range cells {
		size += mostBytesPerLength + len(cells[i].Data)
	}
	return size
}
