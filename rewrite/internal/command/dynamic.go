package command

import (
	"cmp"
	"strings"

	"shardgate/internal/plan"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/draft"
	"shardgate/rewrite/internal/screen"
	"shardgate/rewrite/internal/syntax"
)

// Dynamic plans PREPARE, EXECUTE and DEALLOCATE. The statement that they hold is planned when it is known.
func Dynamic(b *draft.Builder) (plan.Action, error) {
	end := len(b.Tokens)
	switch {
	case b.Is(0, "PREPARE") && b.IsName(1) && b.Is(2, "FROM") && end > 3:
		return &plan.Prepare{Name: strings.ToLower(b.Name(1)), Text: syntax.Span(3, end)}, screen.Operand(b, syntax.Span(3, end))
	case !b.Is(0, "PREPARE", "EXECUTE") && b.Is(1, "PREPARE") && b.IsName(2) && end == 3:
		return &plan.Prepare{Name: strings.ToLower(b.Name(2))}, nil
	case !b.Is(0, "EXECUTE") || !b.IsName(1):
		return nil, b.SyntaxError(1)
	}
	using := b.Find(b.All(), "USING")
	execute := &plan.Execute{Name: strings.ToLower(b.Name(1)), Text: syntax.Span(2, using), Using: b.Split(syntax.Span(using+1, end))}
	if !execute.Text.Empty() && (!b.Is(1, "IMMEDIATE") || !b.Dialect.MariaDB) || using < end && (execute.Using == nil || b.Is(end-1, ",")) {
		return nil, b.SyntaxError(2)
	}
	err := screen.Operand(b, execute.Text)
	for _, value := range execute.Using {
		if !b.Dialect.MariaDB && (b.At(value.From).Kind != sqltext.UserVariable || value.To != value.From+1) {
			return nil, b.SyntaxError(value.From)
		}
		err = cmp.Or(err, screen.Operand(b, value))
	}
	return execute, err
}
