package dml

import (
	"bytes"

	"shardgate/internal/schema"
	"shardgate/internal/sqltext"
	"shardgate/rewrite/internal/syntax"
)

// ReadDefault returns the tokens of a column's default.
func ReadDefault(column *schema.Column) *sqltext.Statement {
	var s sqltext.Statement
	_ = s.Read([]byte(column.Default), sqltext.Dialect{}) // a server wrote it
	return &s
}

// MayMisstateDefault reports whether the catalog's text for a default could give another value in a statement. It has a ? for what
// three bytes of UTF-8 cannot hold. MySQL's ends bytes at the first zero, and garbles an expression beyond ASCII.
func MayMisstateDefault(column *schema.Column, dialect sqltext.Dialect) bool {
	s := ReadDefault(column)
	text := []byte(column.Default)
	if s.Is(0, "_UTF8MB4") && s.At(1).Kind == sqltext.Hex {
		text, _ = s.AppendHex(nil, s.At(1)) // the catalog wrote it
	}
	mayBeCut := !dialect.MariaDB && !column.Computed && column.KeyKind() == schema.BinaryKey
	return bytes.Contains(text, []byte("?")) || mayBeCut || column.Computed && !sqltext.IsASCII(text) || dialect.Misreads(s.Text)
}

// MissingValue returns a column for whose lack an INSERT of the given ones fails, or nil.
func MissingValue(insert *syntax.SQL, d *schema.Definition, given []string) *schema.Column {
	if insert.Dialect.Mode&sqltext.Strict == 0 || insert.Mentions(syntax.Span(0, targetAt(insert)), "IGNORE") {
		return nil
	}
	for i, c := range d.Columns {
		hasValue := c.Nullable || c.Default != "" || c.AutoIncrement || c.Generated || c.Type == "enum" || schema.IndexOf(given, c.Name) >= 0
		if !hasValue {
			return &d.Columns[i]
		}
	}
	return nil
}
