package xa

import (
	"errors"
	"slices"
	"strconv"

	"shardgate/internal/plan"
)

// Together makes one statement of several steps, each with its own Enter and Leave. If they fail, all are undone.
// A step may call Together again: a failure of the inner call undoes only the inner steps.
func (t *Transaction) Together(steps func() error) error {
	t.depth++
	defer func() { t.depth-- }()
	own := !t.session.InTransaction && t.session.Autocommit
	if !t.session.InTransaction {
		t.open("")
	}
	if !own {
		return t.underSavepoint("_shardgate_whole_"+strconv.Itoa(t.depth), steps)
	}
	if err := steps(); errors.Is(err, ErrAgain) { // of a search, which nothing but locks can have preceded
		t.suspend(t.doomed == nil)
		return err
	} else if err != nil {
		t.Rollback()
		return err
	}
	err := t.commit()
	if err != nil {
		t.Rollback() // a doomed transaction would otherwise wait for the ROLLBACK of a client that began none
	}
	return err
}

// underSavepoint rolls back to the savepoint if the steps fail. Its name must differ from those of the enclosing calls.
func (t *Transaction) underSavepoint(name string, steps func() error) error {
	if err := t.bufferSavepoint(plan.SetSavepoint, name); err != nil {
		return err
	}
	err := steps()
	if err != nil && !errors.Is(err, ErrAgain) && t.doomed == nil && slices.Contains(t.savepoints, name) {
		_ = t.Savepoint(plan.RollbackSavepoint, name) // if it fails, the transaction is doomed
	}
	t.savepoints = slices.DeleteFunc(t.savepoints, func(other string) bool { return other == name })
	return err
}
