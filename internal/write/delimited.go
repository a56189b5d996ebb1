package write

import (
	"bufio"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"shardgate/internal/memory"
	"shardgate/internal/plan"
	"shardgate/internal/wire"
)

// maxLineBytes keeps a line's INSERT within what a server takes.
const maxLineBytes = 16 << 20

var errLongLine = wire.Errorf(mysql.ER_TOO_BIG_ROWSIZE, "A line of the file has over %d bytes; check its terminators and quotes", maxLineBytes)

// A delimited divides a file into lines and fields as LOAD DATA does. A fault of its reader looks like the end.
type delimited struct {
	*bufio.Reader
	plan.LoadFormat
	ended bool // the current line has
	size  int  // of it, so far

	memory  *memory.Account
	covered int
	err     error // why the line cannot be read on
}

// hasRoom reports whether the line may grow further.
func (d *delimited) hasRoom() bool {
	const step, copies = 64 << 10, 6 // of a line, on its way to a shard
	switch {
	case d.size > maxLineBytes:
		d.err = errLongLine
	case d.size%step == 0 && d.err == nil:
		d.err = d.memory.Cover(&d.covered, 2*loadBatchBytes+copies*d.size)
	}
	return d.err == nil
}

// takes moves past a mark if that comes next.
func (d *delimited) takes(mark string) bool {
	if ahead, _ := d.Peek(len(mark)); mark == "" || string(ahead) != mark {
		return false
	}
	_, _ = d.Discard(len(mark)) // it is buffered
	return true
}

func (d *delimited) atEnd() bool {
	_, err := d.Peek(1)
	return err != nil
}

// line appends up to n fields of the next line, none at the end of the file, and reports whether the line had more.
func (d *delimited) line(fields []wire.Value, n int) (_ []wire.Value, hadMore bool, err error) {
	for d.LineStart != "" && !d.takes(d.LineStart) {
		if _, err := d.ReadByte(); err != nil {
			return fields, false, nil //nolint:nilerr // the end
		}
	}
	for d.ended, d.size = false, 0; len(fields) < n && !d.ended && !d.atEnd(); {
		fields = append(fields, d.field())
		if d.err != nil {
			return nil, false, d.err
		}
	}
	return fields, !d.ended && d.skipLine(), nil
}

// skipLine reports whether anything was left of the line.
func (d *delimited) skipLine() (skipped bool) {
	for !d.takes(d.LineEnd) && !d.atEnd() {
		d.takes(d.Escape)
		_, _ = d.ReadByte() // atEnd tells
		skipped = true
	}
	return skipped
}

func (d *delimited) field() (v wire.Value) {
	isOpen, wasClosed, hasNull := d.takes(d.Enclosure), false, false
	for ; d.hasRoom(); d.size++ {
		mayEnd := !isOpen
		if isOpen && d.takes(d.Enclosure) {
			if d.takes(d.Enclosure) {
				v.Data = append(v.Data, d.Enclosure...)
				continue
			}
			mayEnd = true
		}
		if mayEnd {
			d.ended = d.takes(d.LineEnd) || d.atEnd()
			if d.ended || d.takes(d.FieldEnd) {
				wasClosed = isOpen
				break
			} else if isOpen {
				v.Data = append(v.Data, d.Enclosure...)
				continue
			}
		}
		c, err := d.ReadByte()
		if err != nil { // inside quotes, which then were none
			v.Data, d.ended = append([]byte(d.Enclosure), v.Data...), true
			break
		}
		if d.Escape != "" && c == d.Escape[0] && d.Escape == d.Enclosure {
			d.takes(d.Escape)
		} else if d.Escape != "" && c == d.Escape[0] && !d.atEnd() {
			c, _ = d.ReadByte() // atEnd has told
			hasNull = hasNull || c == 'N'
			if i := strings.IndexByte("0bnrtZ", c); i >= 0 {
				c = "\x00\b\n\r\t\x1a"[i]
			}
		}
		v.Data = append(v.Data, c)
	}
	v.Null = hasNull && len(v.Data) == 1 || d.Enclosure != "" && !wasClosed && string(v.Data) == "NULL"
	return v
}
