package memory

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
)

const recordBuffer = 4 << 10

// Records holds byte strings in a Spill, to be read again in their order.
type Records struct {
	spill  *Spill
	writer *bufio.Writer
	start  int64 // of those that have yet to be cut off
}

// NewRecords returns an empty list. Close must follow.
func (a *Account) NewRecords(inMemory int) *Records {
	spill := a.NewSpill(inMemory)
	return &Records{spill: spill, writer: bufio.NewWriterSize(spill, recordBuffer)}
}

// Size returns about how many bytes have been added.
func (r *Records) Size() int64 { return r.spill.Size() }

// Add adds a copy of a record.
func (r *Records) Add(record []byte) error {
	_, _ = r.writer.Write(binary.AppendUvarint(r.writer.AvailableBuffer(), uint64(len(record)))) // a fault stays
	_, err := r.writer.Write(record)
	return err
}

// Cut returns a reader of the records that have been added since the last call.
func (r *Records) Cut() (*RecordReader, error) {
	if err := r.writer.Flush(); err != nil {
		return nil, err
	}
	section := io.NewSectionReader(r.spill, r.start, r.Size()-r.start)
	r.start = r.Size()
	buffer, account := int(min(section.Size(), recordBuffer)), r.spill.account
	return &RecordReader{account: account, reader: bufio.NewReaderSize(section, buffer)}, account.Reserve(buffer)
}

// Close gives back its memory and its file. It may be called on nil.
func (r *Records) Close() {
	if r != nil {
		_ = r.spill.Close() // nothing more is read from it
	}
}

// RecordReader reads some of the Records.
type RecordReader struct {
	account *Account
	reader  *bufio.Reader
	record  []byte
}

// Next returns a record that is valid until the next call, or nil.
func (r *RecordReader) Next() ([]byte, error) {
	length, err := binary.ReadUvarint(r.reader)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err == nil {
		r.record, err = Grow(r.account, r.record[:0], int(length))
	}
	if err == nil {
		_, err = io.ReadFull(r.reader, r.record[:length])
	}
	if err != nil {
		return nil, err
	}
	return r.record[:length], nil
}
