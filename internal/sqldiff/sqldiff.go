// Package sqldiff runs SQL on a plain server, the oracle, and on a subject that should be
// indistinguishable from it, and compares the answers. test/corpus/README.md describes the cases.
package sqldiff

import (
	"errors"
	"fmt"
	"slices"
)

// Grade is the outcome of one case.
type Grade struct {
	Case    string
	Verdict string // "same", "metadata", "refused" or "wrong"
	Detail  string
}

// Set is a set of cases whose tables have been loaded into two throwaway databases.
type Set struct {
	*runner
	*corpus
}

// Load loads the set in dir.
func Load(oracleDSN, subjectDSN, dir string) (*Set, error) {
	c, err := readCorpus(dir)
	if err != nil {
		return nil, err
	}
	r, err := newRunner(oracleDSN, subjectDSN)
	if err != nil {
		return nil, err
	}
	return &Set{r, c}, r.prepare(c)
}

// Has reports whether the set has a case of that name, for either server.
func (s *Set) Has(name string) bool {
	return slices.ContainsFunc(s.cases, func(tc *testCase) bool { return tc.name == name })
}

// Grade grades the wanted cases, but for those of the other server.
func (s *Set) Grade(isWanted func(name string) bool) (grades []Grade, err error) {
	for _, tc := range s.cases {
		if !isWanted(tc.name) || tc.only != "" && tc.only != s.flavor {
			continue
		}
		o, err := s.run(tc)
		if err == nil && o.invalid != nil {
			err = fmt.Errorf("the case is invalid: %q", o.invalid)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", tc.name, err)
		}
		grades = append(grades, Grade{tc.name, o.verdict.String(), o.sql + "\n" + o.why})
	}
	return grades, nil
}

func newRunner(oracleDSN, subjectDSN string) (*runner, error) {
	oracle, errOracle := newServer("oracle", oracleDSN)
	subject, errSubject := newServer("subject", subjectDSN)
	return &runner{oracle: oracle, subject: subject, suspect: map[*table]bool{}}, errors.Join(errOracle, errSubject)
}

// Pair is one session on the oracle and one on the subject.
type Pair struct{ oracle, subject *session }

// NewPair returns sessions that connect with their first statement.
func NewPair(oracleDSN, subjectDSN string) (*Pair, error) {
	r, err := newRunner(oracleDSN, subjectDSN)
	if err != nil {
		return nil, err
	}
	return &Pair{r.oracle.session(setupTimeout), r.subject.session(setupTimeout)}, nil
}

// Compare runs a statement in both sessions, as a prepared one if args is not nil.
// oracleErr lets the caller notice a statement that fails alike on both by mistake.
func (p *Pair) Compare(sql string, ordered bool, args []any) (grade Grade, oracleErr error) {
	s := statement{sql: sql, prepared: args != nil, args: args}
	var want, got result
	both(func() { want = p.oracle.run(s) }, func() { got = p.subject.run(s) })
	v, why := compare(want, got, ordered)
	return Grade{sql, v.String(), why}, want.err
}

// Close ends both sessions.
func (p *Pair) Close() {
	p.oracle.close()
	p.subject.close()
}
