package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// severalCharacters matches the lines of allkeys.txt that give one weight to more than one character.
var severalCharacters = regexp.MustCompile(`(?m)^([0-9A-F]+(?: [0-9A-F]+)+) *;`)

// writeContractions asks the server for the weight of each contraction that Unicode lists.
func writeContractions(ctx context.Context, out io.Writer, db *sql.DB, collation string) error {
	list, err := os.ReadFile(*allKeys)
	if err != nil {
		return err
	}
	for _, match := range severalCharacters.FindAllSubmatch(list, -1) {
		var text string
		for digits := range strings.FieldsSeq(string(match[1])) {
			code, _ := strconv.ParseInt(digits, 16, 32) // the pattern has checked it
			text += string(rune(code))
		}
		var weight []byte
		if err := db.QueryRowContext(ctx, fmt.Sprintf("SELECT WEIGHT_STRING(_utf8mb4 X'%x' COLLATE %s)", text, collation)).Scan(&weight); err != nil {
			return err
		}
		if _, err := fmt.Fprintf(out, "= %x %x\n", text, weight); err != nil {
			return err
		}
	}
	return nil
}
