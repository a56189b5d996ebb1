package catalog

import (
	"cmp"
	"context"
	"strings"

	"shardgate/internal/backend"
	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/internal/wire"
)

// A storedView is one as its shard describes it.
type storedView struct {
	query      string // empty if it is hidden
	writes     schema.ViewWrites
	charset    string // of the client that made it
	collation  string // of that client's connection
	isBuffered bool   // ALGORITHM = TEMPTABLE
}

// readQuery uses SHOW CREATE, since information_schema drops introducers, and has a ? for what three bytes of UTF-8 cannot hold.
func (v *storedView) readQuery(ctx context.Context, shard *backend.Shard, name string) error {
	show := "SHOW CREATE VIEW " + shard.Table(name)
	var text string
	err := backend.EachRow(ctx, shard.Control(), show, nil, func(row []string) { text = row[1] })
	raw := text
	if err == nil && v.charset != "utf8mb4" && (!sqltext.IsASCII([]byte(text)) || strings.Contains(text, "?")) {
		raw, err = showUnconverted(ctx, shard, show)
	}
	if backend.ErrorNumber(err) != 0 { // it stays hidden
		return nil
	} else if err != nil {
		return err
	}
	v.takeQuery(v.withExactLiterals(text, raw), shard.Primary().Schema)
	return nil
}

// takeQuery finds the query in a CREATE VIEW of a physical database.
func (v *storedView) takeQuery(create, database string) {
	var s sqltext.Statement
	if create == "" || s.Read([]byte(create), sqltext.Dialect{}) != nil {
		return
	}
	first, last := s.Find(s.All(), "AS")+1, len(s.Tokens)-1
	if s.HasPhrase(last-1, "CHECK", "OPTION") {
		last -= 4 // WITH, and LOCAL or CASCADED, too
	}
	v.query = withoutQualifier(string(s.Source(sqltext.Span{From: first, To: last + 1})), database)
	v.isBuffered = s.HasPhrase(1, "ALGORITHM", "=", "TEMPTABLE")
}

// showUnconverted returns a view's definition in the character set that it was sent in. Only there are the bytes after an introducer intact.
func showUnconverted(ctx context.Context, shard *backend.Shard, show string) (text string, err error) {
	conn, err := shard.Control().Conn(ctx)
	if err != nil {
		return "", err
	}
	defer backend.Discard(conn)
	if _, err := conn.ExecContext(ctx, "SET character_set_results = binary"); err != nil {
		return "", err
	}
	err = backend.EachRow(ctx, conn, show, nil, func(row []string) { text = row[1] })
	return text, err
}

// withExactLiterals writes in hexadecimal those strings of a definition that are not UTF-8 text, taking their bytes from its raw form.
// It returns "" if the two forms do not match.
func (v *storedView) withExactLiterals(text, raw string) string {
	var s, sent sqltext.Statement
	var dialect sqltext.Dialect
	if v.charset == "gbk" {
		dialect.Mode = sqltext.GBK
	}
	if s.Read([]byte(text), sqltext.Dialect{}) != nil || sent.Read([]byte(raw), dialect) != nil || len(s.Tokens) != len(sent.Tokens) {
		return ""
	}
	keepsBytes := !strings.HasPrefix(v.charset, "utf8") && strings.HasPrefix(v.collation+"_", v.charset+"_")
	var exact []byte
	var done int32
	for i, t := range s.Tokens {
		value := sent.Unquote(sent.Tokens[i])
		isIntroduced := s.At(i-1).Kind == sqltext.Word && strings.HasPrefix(s.Name(i-1), "_")
		switch {
		case t.Kind != sqltext.String || sqltext.IsASCII(value):
			continue
		case isIntroduced:
			exact = append(exact, text[done:t.Start]...)
		case keepsBytes && !s.Is(i-1, "SEPARATOR", "PATH"): // which take nothing but a plain string
			exact = append(exact, text[done:t.Start]+"_"+v.charset...)
		default:
			continue
		}
		exact, done = append(exact, " "+sqltext.QuoteBytes(value)...), t.End
	}
	return string(exact) + text[done:]
}

// withoutQualifier drops a physical database's name from the SQL of one of its views, where a server has put it before every table.
func withoutQualifier(text, database string) string {
	var s sqltext.Statement
	if s.Read([]byte(text), sqltext.Dialect{}) != nil {
		return ""
	}
	var kept []byte
	var done int32
	for i, t := range s.Tokens {
		if s.IsName(i) && strings.EqualFold(s.Name(i), database) && s.Is(i+1, ".") && !s.Is(i-1, ".") {
			kept, done = append(kept, text[done:t.Start]...), s.Tokens[i+1].End
		}
	}
	return string(kept) + text[done:]
}

// disableViews keeps from the shards the views that would see one shard's part of a table there, or write to one copy.
func (c *contents) disableViews(d *schema.Database) {
	for name, v := range c.views {
		v.query = d.LogicalSQL(v.query, sqltext.Dialect{})
		if d.Tables[name] != nil {
			d.Tables[name].ViewText, d.Tables[name].ViewWrites = v.query, v.writes
		}
	}
	for again := true; again; {
		again = false
		for name, v := range c.views {
			if view := d.Tables[name]; view != nil && view.Unusable == nil && !c.isLocal(v.query, view, d) {
				view.Unusable = wire.Refuse("this use of the view "+view.Name(),
					"it reads tables that are not whole on its shard, or its SQL is hidden", "name its tables instead")
				spread := *view.Definition
				spread.Query, spread.Collation, spread.Buffered = v.query, v.collation, v.isBuffered
				view.Definition, again = &spread, true
			}
		}
	}
}

func (c *contents) isLocal(text string, view *schema.Table, d *schema.Database) bool {
	var s sqltext.Statement
	if text == "" || s.Read([]byte(text), sqltext.Dialect{}) != nil {
		return false
	}
	for i := range s.Tokens {
		name := strings.ToLower(s.Name(i))
		if !s.IsName(i) || s.Is(i-1, "AS") {
			continue
		}
		t := cmp.Or(d.Tables[name], d.SplitTableOf(name))
		isOutOfReach := t != nil && (t.Holders != view.Holders || !t.Whole() || t.Unusable != nil)
		isStoredFunction := c.programs[schema.ProgramName{Kind: "FUNCTION", Name: name}].Shard != "" && s.Is(i+1, "(")
		if isOutOfReach || isStoredFunction {
			return false
		}
	}
	return true
}
