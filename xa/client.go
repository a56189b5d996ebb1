package xa

// CheckClient returns an error if the client has closed its connection. It is for an exempt statement, which the watch leaves alone.
func (t *Transaction) CheckClient() error {
	if t.clientLeft() {
		return errClientLeft
	}
	return nil
}
