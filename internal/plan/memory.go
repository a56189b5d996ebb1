package plan

import "shardgate/internal/sqltext"

// Estimates, in bytes.
const (
	bytesPerToken = 18 // of a list of keys, as it is split and then divided among the shards
	bytesPerParam = 64
	bytesPerValue = 24 // that the proxy adds to a row of an INSERT

	// smallStatement is the size below which a close estimate would cost more than it can save.
	smallStatement = 16 << 10
)

// PlanningBytes estimates the memory that a statement takes if it has to be planned, apart from its syntax tree and its Footprint.
func PlanningBytes(s *sqltext.Statement) int { return len(s.Tokens)*bytesPerToken + advance(s) }

// advance is the part of a long statement's Footprint that is reserved before it is planned,
// so that a refusal does not come only after all that work. Its plan is never in the cache.
func advance(s *sqltext.Statement) int {
	if len(s.Shape) <= maxShapeBytes {
		return 0
	}
	return len(s.Text) + len(s.Text)/8
}

// Footprint estimates the memory that the SQL for the shards will take, with the parameters' way to them.
func (b *Binding) Footprint() int {
	s := b.Statement
	data := len(b.Params) * bytesPerParam
	for i := range b.Params {
		data += len(b.Params[i].Data)
	}
	size := 2 * (len(s.Text) + data)
	if size < smallStatement {
		return size
	}
	switch input := b.Plan.Input().(type) {
	case *Insert:
		size = data + len(s.Text) + len(s.Text)/4 + s.RowCount()*input.addedBytes()
	case *Write:
		size = data + max(b.bytesFor(b.Plan.Direct), b.bytesFor(input.Part))
	case nil:
		if choose, ok := b.Plan.Action.(*Choose); ok {
			size = data + max(b.bytesFor(b.Plan.Direct), b.bytesFor(choose.mergedPart()))
		}
	}
	return max(0, size-advance(s))
}

func (c *Choose) mergedPart() Template {
	several := c.Several
	if l, ok := several.(*Locate); ok {
		several = l.Several
	}
	if m, ok := several.(*Merge); ok {
		return m.Part
	}
	return nil
}

// bytesFor estimates the buffer for a template's SQL, which is copied as it grows. A shard gets only its share of a list of keys.
func (b *Binding) bytesFor(t Template) (size int) {
	s := b.Statement
	if t == nil && len(b.Plan.Substitutions) > 0 {
		return 2 * len(s.Text)
	}
	for _, piece := range t {
		size += 2 * (len(piece.Text) + len(s.Source(piece.Span)))
		if piece.Kind == KeyList {
			values := piece.Filter.Values
			size += len(s.Source(sqltext.Span{From: values[0].From, To: values[len(values)-1].To}))
		}
	}
	return size
}

// addedBytes estimates what a row takes besides the client's text of it.
func (in *Insert) addedBytes() int {
	const rowNumber = 8
	added := rowNumber
	for i := range in.Fields {
		if field := &in.Fields[i]; field.IsID || field.Index >= in.Given {
			added += bytesPerValue
		}
	}
	if in.Returning { // the rows of several shards are held, to be put in order
		added += (len(in.Table.Definition.Columns) + 1) * bytesPerParam
	}
	return added
}
