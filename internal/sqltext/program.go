package sqltext

// Program returns the token that says which kind of stored program a statement defines, or 0 if it defines none.
func (s *Statement) Program() int {
	if s.Is(0, "CREATE") {
		kind := s.Find(Span{1, min(len(s.Tokens), 12)}, "PROCEDURE", "FUNCTION", "TRIGGER", "EVENT", "TABLE", "VIEW", "INDEX", "DATABASE", "SCHEMA", "USER")
		if s.Is(kind, "PROCEDURE", "FUNCTION", "TRIGGER", "EVENT") {
			return kind
		}
	}
	return 0
}

// IsCompound reports whether the statement is a block, a branch or a loop, which MariaDB runs outside stored programs too.
func (s *Statement) IsCompound() bool {
	return s.Dialect.MariaDB && (s.HasPhrase(0, "BEGIN", "NOT", "ATOMIC") || s.Is(0, "IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR"))
}

// isInsideProgram reports whether a semicolon after the tokens so far belongs to the body of a stored program.
func (s *Statement) isInsideProgram() bool {
	start := s.Program()
	if start == 0 && !s.IsCompound() {
		return false
	}
	if !s.Is(len(s.Tokens)-1, "END") && !s.Is(len(s.Tokens)-2, "END") && !s.Is(len(s.Tokens)-3, "END") && s.Find(s.All(), "BEGIN") < len(s.Tokens) {
		return true
	}
	depth := 0
	for i := start; i < len(s.Tokens); i = s.After(i) {
		switch {
		case s.Is(i-1, "END") && s.Is(i, "CASE", "LOOP", "WHILE", "REPEAT"):
		case s.Is(i, "BEGIN", "CASE", "LOOP", "WHILE"), s.Is(i, "REPEAT") && !s.Is(i+1, "("), s.Is(i, "FOR") && s.Is(i+2, "IN"),
			s.Is(i, "THEN"): // stands for IF, which is a function too
			depth++
		case s.Is(i, "END", "WHEN", "ELSEIF"): // the last two have a THEN that opens nothing
			depth--
		}
	}
	return depth > 0
}
