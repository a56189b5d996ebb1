package plan

import "shardgate/internal/sqltext"

// Estimates of what binding takes, in bytes.
const (
	bytesPerToken = 20 // of a list of keys, as it is split and then divided among the shards
	bytesPerParam = 64
	bytesPerValue = 24 // that the proxy adds to a row of an INSERT
)

// PlanningBytes estimates what planning a statement takes, apart from its syntax tree.
func PlanningBytes(s *sqltext.Statement) int { return len(s.Tokens) * bytesPerToken / 2 }

// Footprint estimates the memory that the SQL for the shards will take, with the parameters' way to them.
func (b *Binding) Footprint() int {
	s := b.Statement
	data := len(b.Params) * bytesPerParam
	for i := range b.Params {
		data += len(b.Params[i].Data)
	}
	lists := len(s.Tokens) * bytesPerToken / 2
	switch action := b.Plan.Action.(type) {
	case *Insert:
		return data + len(s.Text) + len(s.Text)/4 + s.RowCount()*action.addedBytes()
	case *Read:
		if action.Merge != nil {
			return lists + b.bytesFor(data, b.Plan.Direct, action.Merge.Part)
		}
		return lists + b.bytesFor(data, b.Plan.Direct)
	case *Write:
		return lists + b.bytesFor(data, b.Plan.Direct, action.Part)
	}
	return lists + 2*(data+len(s.Text))
}

// bytesFor estimates the largest of some templates, which take turns in one buffer. That is copied as it grows.
func (b *Binding) bytesFor(data int, templates ...Template) int {
	text, copied := len(b.Statement.Text), 0
	if len(b.Plan.Substitutions) > 0 {
		copied = text
	}
	if text+data < smallStatement {
		return 2 * (text + data)
	}
	for _, t := range templates {
		size := 0
		for _, piece := range t {
			size += len(piece.Text) + len(b.Statement.Source(piece.Span))
			if piece.Kind == KeyList {
				size += len(b.Statement.Source(sqltext.Span{From: piece.Filter.Values[0].From, To: piece.Filter.Values[len(piece.Filter.Values)-1].To}))
			}
		}
		copied = max(copied, size)
	}
	return 2*copied + data
}

// smallStatement is the size below which a closer estimate would cost more than it can save.
const smallStatement = 16 << 10

// addedBytes estimates what a row takes besides the client's text of it.
func (in *Insert) addedBytes() int {
	const rowNumber = 8
	added := rowNumber
	for i := range in.Fields {
		if field := &in.Fields[i]; field.IsID || field.Index >= in.Given {
			added += bytesPerValue
		}
	}
	return added
}
