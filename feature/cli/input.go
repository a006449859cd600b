package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"penstock/internal/setting"
)

const (
	// A batch fits the default admin.max_body_bytes, and its refusal maxProblemBytes.
	maxBatchLines = 500
	maxBatchBytes = 256 << 10
	maxLineBytes  = 16 << 20
)

// InputLine is a record, and the number of the line that it came from.
type InputLine struct {
	Number int
	Record PostedRecord
}

// InputBatch is some lines, and then perhaps why no more could be read.
type InputBatch struct {
	Lines []InputLine
	Err   error
}

// ReadBatches reads until the input or ctx ends. A batch does not wait for lines
// that have yet to arrive, so a slow pipe is written as it comes. The channel is
// closed only at the end of the input.
func ReadBatches(ctx context.Context, input io.Reader, convert func(string) (PostedRecord, error)) <-chan InputBatch {
	batches := make(chan InputBatch)
	raw := bufio.NewReaderSize(input, maxBatchBytes)
	lines := lineReader{raw: raw, text: bufio.NewReader(setting.NewTextReader(raw)), convert: convert}
	go func() {
		for ended := false; !ended; {
			var batch InputBatch
			batch, ended = lines.batch()
			select {
			case batches <- batch:
			case <-ctx.Done():
				return
			}
		}
		close(batches)
	}()
	return batches
}

type lineReader struct {
	// raw holds the input that has arrived, and text the small part of it that is converted.
	raw, text *bufio.Reader
	convert   func(string) (PostedRecord, error)
	number    int
	begun     bool
}

func (r *lineReader) batch() (batch InputBatch, ended bool) {
	for size := 0; len(batch.Lines) < maxBatchLines && size < maxBatchBytes && (size == 0 || hasLine(r.text) || hasLine(r.raw)); {
		line, err := r.next()
		if ended = errors.Is(err, io.EOF); ended {
			err = nil
		}
		if err == nil && len(bytes.Trim(line, " \t\r")) > 0 {
			var record PostedRecord
			if record, err = r.record(line); err == nil {
				batch.Lines, size = append(batch.Lines, InputLine{r.number, record}), size+len(line)
			}
		}
		if err != nil {
			batch.Err = fmt.Errorf("line %d: %w", r.number, err)
		}
		if ended || err != nil {
			return batch, true
		}
	}
	return batch, false
}

// record refuses what would otherwise be written as nonsense, with no word of it.
func (r *lineReader) record(line []byte) (PostedRecord, error) {
	first := !r.begun
	r.begun = true
	switch {
	case first && slices.Contains([]string{"{", "[", "[{"}, string(bytes.TrimSpace(line))):
		return PostedRecord{}, errors.New("it opens JSON that runs over several lines; put each value on one, with jq -c, or for an array with jq -c '.[]'")
	case bytes.HasPrefix(line, []byte("\uFEFF")):
		return PostedRecord{}, errors.New("it starts with a byte-order mark, as when files are joined; send each file by itself")
	case !setting.IsText(line) && (line[0] == '{' || json.Valid(line)):
		return PostedRecord{}, errors.New("it looks like JSON, but is not UTF-8; save the input as UTF-8, or use --base64 for binary values")
	}
	return r.convert(string(line))
}

func hasLine(in *bufio.Reader) bool {
	arrived, _ := in.Peek(in.Buffered())
	return bytes.IndexByte(arrived, '\n') >= 0
}

// next gives a line without its ending. The last one comes with io.EOF.
func (r *lineReader) next() (line []byte, err error) {
	r.number++
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = r.text.ReadSlice('\n')
		if line = append(line, part...); len(line) > maxLineBytes {
			return nil, fmt.Errorf("it is longer than %d bytes", maxLineBytes)
		}
	}
	if r.number == 1 && errors.Is(err, io.EOF) && bytes.Contains(bytes.TrimRight(line, "\r"), []byte("\r")) {
		return nil, errors.New(`the input has carriage returns and no line feed; if they end its lines, convert it with tr '\r' '\n', and otherwise add a line feed at its end`)
	}
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), err
}
