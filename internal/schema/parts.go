package schema

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"shardgate/internal/wire"
)

// Parts are those of one key.
type Parts []Part

// With returns the parts, followed by those of some others that they lack.
func (ps Parts) With(others Parts) Parts {
	for _, p := range others {
		if !slices.Contains(ps, p) {
			ps = append(slices.Clip(ps), p)
		}
	}
	return ps
}

// Includes reports whether the parts have all of some others.
func (ps Parts) Includes(others Parts) bool {
	return !slices.ContainsFunc(others, func(p Part) bool { return !slices.Contains(ps, p) })
}

// IsMultiValued reports whether one of the parts is a JSON array, each of whose items is a value of the key.
func (ps Parts) IsMultiValued() bool {
	return slices.ContainsFunc(ps, func(p Part) bool { return strings.HasSuffix(p.Expression, " array)") })
}

// Exports returns SQL that selects the parts' cells.
func (ps Parts) Exports() string {
	exports := make([]string, len(ps))
	for i, p := range ps {
		exports[i] = p.Export()
	}
	return strings.Join(exports, ", ")
}

// Equal returns the condition that the parts have the values of some cells.
func (ps Parts) Equal(cells []wire.Value) string {
	terms := make([]string, len(ps))
	for i, p := range ps {
		terms[i] = p.Equals(cells[i])
	}
	return strings.Join(terms, " AND ")
}

// Among returns the condition that the parts have the values of one of some rows.
func (ps Parts) Among(rows [][]wire.Value) string {
	terms := make([]string, len(rows))
	if p := ps[0]; len(ps) == 1 && p.Prefix == 0 && p.Column != nil && p.Column.KeyKind() != "" && !slices.ContainsFunc(rows, HasNull) {
		for i, cells := range rows {
			terms[i] = p.Literal(cells[0])
		}
		return p.SQL() + " IN (" + strings.Join(terms, ", ") + ")"
	}
	for i, cells := range rows {
		terms[i] = ps.Equal(cells)
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

// Canonical returns text that is the same for all values that the parts hold equal, and for few others.
func (ps Parts) Canonical(cells []wire.Value) string {
	if len(ps) == 1 && !cells[0].Null {
		return string(ps[0].canonical(cells[0]))
	}
	reduced := slices.Clone(cells)
	for i, p := range ps {
		if !cells[i].Null {
			reduced[i].Data = p.canonical(cells[i])
		}
	}
	return Pack(reduced)
}

// Text returns a value as a server's message about a duplicate has it.
func (ps Parts) Text(cells []wire.Value) string {
	texts := make([]string, len(ps))
	for i, p := range ps {
		data := p.withoutDigest(cells[i]).Data
		switch {
		case p.Column == nil:
			_, data, _ = bytes.Cut(data, []byte(" "))
		case p.Column.Type == "binary": // which is padded
			data = data[:max(1, len(bytes.TrimRight(data, "\x00")))]
		case p.Column.Precision > 0 && p.Column.KeyKind() == TimeKey:
			whole, fraction, _ := bytes.Cut(data, []byte("."))
			data = fmt.Appendf(nil, "%s.%s", whole, (string(fraction) + "000000")[:p.Column.Precision])
		}
		for _, b := range data {
			if isOdd := b < ' ' || b > '~'; isOdd && (p.Column == nil || p.Column.Collation == "") {
				texts[i] += fmt.Sprintf(`\x%02X`, b)
			} else {
				texts[i] += string([]byte{b})
			}
		}
	}
	for len(texts) > 1 && texts[0] == "" { // a server puts no dash behind nothing
		texts = texts[1:]
	}
	return strings.Join(texts, "-")
}

// HasNull reports whether a value has a NULL, and so equals no other.
func HasNull(cells []wire.Value) bool {
	return slices.ContainsFunc(cells, func(cell wire.Value) bool { return cell.Null })
}

// Pack joins some cells. Each has its length plus one before it, or a zero for NULL.
func Pack(cells []wire.Value) string {
	var packed []byte
	for _, cell := range cells {
		if cell.Null {
			packed = append(packed, 0)
		} else {
			packed = append(binary.AppendUvarint(packed, uint64(len(cell.Data))+1), cell.Data...)
		}
	}
	return string(packed)
}

// Unpack undoes Pack. It returns nil for bytes that are damaged.
func Unpack(packed string) (cells []wire.Value) {
	for rest := []byte(packed); len(rest) > 0; {
		length, n := binary.Uvarint(rest)
		if n <= 0 || length > uint64(len(rest)-n+1) {
			return nil
		}
		end := n + max(0, int(length)-1)
		cells, rest = append(cells, wire.Value{Null: length == 0, Data: rest[n:end:end]}), rest[end:]
	}
	return cells
}
